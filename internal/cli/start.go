package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/api"
)

// specFlags say which sandbox to start.
type specFlags struct{ file, image, backend string }

func addSpecFlags(cmd *cobra.Command) *specFlags {
	f := new(specFlags)
	cmd.Flags().StringVarP(&f.file, "file", "f", "", "the compose `file` (default: compose.yaml or its like, in this folder)")
	cmd.Flags().StringVar(&f.image, "image", "", "an `image` for one box without a network, in place of a file")
	cmd.Flags().StringVar(&f.backend, "backend", "", "the `backend` (default: $PADDOCK_BACKEND, then the first that works)")
	cmd.MarkFlagsMutuallyExclusive("file", "image")
	return f
}

var configFiles = []string{"compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"}

func (f *specFlags) open(ctx context.Context, client *api.Client) (info paddock.Info, err error) {
	request := api.OpenRequest{File: f.file, Image: f.image, Backend: f.backend, Env: map[string]string{}}
	if cmp.Or(f.file, f.image) == "" {
		found := slices.IndexFunc(configFiles, func(name string) bool {
			_, err := os.Stat(name)
			return err == nil
		})
		if found < 0 {
			return info, errors.New("there is no compose.yaml here; name a file with -f, or an image with --image")
		}
		request.File = configFiles[found]
	}
	if request.Dir, err = os.Getwd(); err != nil {
		return info, err
	}
	for _, v := range os.Environ() {
		name, value, _ := strings.Cut(v, "=")
		request.Env[name] = value
	}
	var notices noticePrinter
	defer notices.finish()
	return client.Open(ctx, request, notices.print)
}

func (a *app) run() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run [-f FILE | --image IMAGE] [flags] -- COMMAND [ARG...]", Short: "Run one command in a new sandbox, and remove it",
		Example: `  paddock run --image localhost/paddock-host -- uname -a
  echo hello | paddock run -f compose.yaml -- cat`,
		Args: cobra.MinimumNArgs(1),
	}
	from, how := addSpecFlags(cmd), addExecFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		o, err := a.own(ctx)
		if err != nil {
			return commandExit(0, err)
		}
		client, code := api.NewClient(o.hello.Socket), 0
		info, err := from.open(ctx, client)
		if err == nil {
			code, err = a.attach(ctx, &target{client, info, info.Boxes[0].Name}, how, args)
		}
		return commandExit(code, errors.Join(err, o.Close()))
	}
	return cmd
}

func (a *app) up() *cobra.Command {
	cmd := &cobra.Command{
		Use: "up [-f FILE | --image IMAGE]", Short: `Start a sandbox that stays until "paddock down", and print its id`,
		Example: `  id=$(paddock up --image localhost/paddock-host)`, Args: cobra.NoArgs,
	}
	from, asJSON := addSpecFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		client, release, err := startHolder()
		if err != nil {
			return err
		}
		defer release()
		info, err := from.open(ctx, client)
		if err == nil {
			err = client.Call(ctx, http.MethodPost, api.SandboxPath(info.ID)+"/keep", nil)
		}
		if err != nil {
			_ = client.Call(context.WithoutCancel(ctx), http.MethodPost, "/v1/release", nil)
			return err
		}
		if info.Kept = true; *asJSON {
			return printJSON(info)
		}
		_, err = fmt.Println(info.ID)
		return err
	}
	return cmd
}
