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

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"paddock/internal/frontend/api"
	"paddock/internal/guest/tarcopy"
	"paddock/internal/util/termsafe"
)

const defaultCopyLimit = 4 << 30

// A byteSize is a flag that counts bytes.
type byteSize int64

func (s *byteSize) Type() string   { return "size" }
func (s *byteSize) String() string { return units.BytesSize(float64(*s)) }

func (s *byteSize) Set(text string) error {
	n, err := units.RAMInBytes(text)
	if err != nil || n <= 0 {
		return errors.New("give a size such as 16g")
	}
	*s = byteSize(n)
	return nil
}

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
written outside the destination. Virtual file systems below the source, such as
/proc, /sys and /dev, are copied as empty folders.

A copy out of a sandbox stops at --limit, towards which each file, folder and link
counts 4 KiB besides its content. It leaves out the links that may lead out of it,
since the sandbox could aim them at any file of yours.`,
		Example: "  paddock cp data 3fa9:/tmp\n  paddock cp -u root 3fa9/web:/var/log .",
		Args: cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error {
			_, _, from := inBox(args[0])
			_, _, to := inBox(args[1])
			if from == to {
				return errors.New("exactly one of the paths must be SANDBOX:PATH")
			}
			return nil
		}),
	}
	user := cmd.Flags().StringP("user", "u", "", "read or write in the box as this `user`")
	limit := byteSize(defaultCopyLimit)
	cmd.Flags().Var(&limit, "limit", "copy at most this `size` out of the box")
	allLinks := cmd.Flags().Bool("all-links", false, "also copy links that may lead out of the copy")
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
			guard := &tarcopy.Guard{Source: path, Limit: int64(limit), AllLinks: *allLinks}
			return copyOut(cmd.Context(), t, route, *user, guard, args[1])
		}
		return copyIn(cmd.Context(), t, route, args[0])
	}
	return cmd
}

func copyOut(ctx context.Context, t *target, route, user string, guard *tarcopy.Guard, dest string) error {
	archive, err := t.Do(ctx, http.MethodGet, route, nil, "TE", "trailers")
	if err != nil {
		return err
	}
	defer archive.Close()
	err = guard.Unpack(archive, dest)
	if guard.LeftOut > 0 {
		say("left out %d of the links, such as %.200q, since they may lead out of the copy; --all-links copies them",
			guard.LeftOut, guard.FirstLeftOut)
	}
	if err != nil {
		return explainCopyOut(err, user, guard)
	}
	return nil
}

// explainCopyOut says why a copy out of a box failed, and what to do about it.
func explainCopyOut(err error, user string, guard *tarcopy.Guard) error {
	failure, fromServer := errors.AsType[*api.Error](err)
	switch {
	case fromServer && failure.Kind == api.KindFile && user != "root" && user != "0":
		return fmt.Errorf("the copy of %s is incomplete: %s; if the box's user is not root, add --user root",
			guard.Source, termsafe.Line(failure.Message))
	case fromServer:
		return fmt.Errorf("the copy of %s is incomplete: %s", guard.Source, termsafe.Line(failure.Message))
	case errors.Is(err, tarcopy.ErrTooLarge):
		return fmt.Errorf("the copy of %s is incomplete: it is larger than %s; raise --limit if you expect that",
			guard.Source, units.BytesSize(float64(guard.Limit)))
	case errors.Is(err, tarcopy.ErrOnlyALink):
		return fmt.Errorf("%w; copy what it leads to, or add --all-links to copy the link", err)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("the copy of %s is incomplete: the box stopped sending it", guard.Source)
	}
	return errors.New(termsafe.Line(err.Error())) // it may hold the box's names
}

func copyIn(ctx context.Context, t *target, route, source string) error {
	if _, err := os.Lstat(source); err != nil {
		return err
	}
	archive, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := tarcopy.Pack(w, source)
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
