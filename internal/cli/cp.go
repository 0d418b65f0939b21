package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"paddock/internal/tree"
)

// inBox splits "SANDBOX[/BOX]:PATH". As with Docker, a local path that holds a
// colon is written with a leading "./" or "/".
func inBox(arg string) (name, path string, ok bool) {
	name, path, ok = strings.Cut(arg, ":")
	return name, path, ok && !strings.HasPrefix(arg, ".") && !strings.HasPrefix(arg, "/")
}

func (a *app) cp() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy a file or folder into or out of a sandbox",
		Long: `Copy a file or folder into or out of a sandbox. Write the path in the sandbox as
SANDBOX[/BOX]:PATH. End a folder with "/." to copy only what is in it.

Links are copied as links. Owners and setuid bits are not copied, and nothing is
written outside the destination.`,
		Example: "  paddock cp data 3fa9:/tmp\n  paddock cp -u root 3fa9/web:/var/log .",
		Args: cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error {
			_, _, from := inBox(args[0])
			if _, _, to := inBox(args[1]); from == to {
				return errors.New("exactly one of the paths must be SANDBOX:PATH")
			}
			return nil
		}),
	}
	user := cmd.Flags().StringP("user", "u", "", "read or write in the box as this `user`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, path, out := inBox(args[0])
		if !out {
			name, path, _ = inBox(args[1])
		}
		t, err := a.findLive(name)
		if err != nil {
			return err
		}
		route := t.path() + "/tree?" + url.Values{"path": {path}, "user": {*user}}.Encode()
		if out {
			return copyOut(cmd.Context(), t, route, path, args[1])
		}
		return copyIn(cmd.Context(), t, route, args[0])
	}
	return cmd
}

func copyOut(ctx context.Context, t *target, route, source, dest string) error {
	archive, err := t.Do(ctx, http.MethodGet, route, nil)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err = tree.UnpackNamed(archive, dest, source); err == nil {
		// A failure in the box shows only as a response that does not end properly.
		_, err = io.Copy(io.Discard, io.LimitReader(archive, 1<<20))
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = fmt.Errorf("the copy of %s is incomplete; if the box's user may not read all of it, add --user root", source)
	}
	return err
}

func copyIn(ctx context.Context, t *target, route, source string) error {
	if _, err := os.Lstat(source); err != nil {
		return err
	}
	archive, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := tree.Pack(w, source)
		w.CloseWithError(err)
		packed <- err
	}()
	err := t.Call(ctx, http.MethodPut, route, archive)
	archive.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}
