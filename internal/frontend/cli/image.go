package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"paddock/internal/image/store"
	"paddock/internal/run/state"
	"paddock/internal/util/termsafe"
)

func imageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "image", Short: "Manage the embedded backend's images", Example: "  paddock image ls", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(imageList(), imageLoad(), imageRemove())
	return cmd
}

func withStore(do func(*cobra.Command, *store.Store, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		dir, err := state.CacheDir()
		if err != nil {
			return err
		}
		return do(cmd, store.NewStore(dir), args)
	}
}

func imageList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List cached images", Args: cobra.NoArgs,
		Example: "  paddock image ls --json",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withStore(func(_ *cobra.Command, images *store.Store, _ []string) error {
		all, err := images.List()
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(all)
		}
		rows := [][]string{{"ID", "SIZE", "NAMES"}}
		for _, l := range all {
			shortID := fmt.Sprintf("%.12s", strings.TrimPrefix(l.ID, "sha256:"))
			rows = append(rows, []string{shortID, units.HumanSize(float64(l.Size)), strings.Join(l.Names, " ")})
		}
		return printTable(rows)
	})
	return cmd
}

func imageLoad() *cobra.Command {
	cmd := &cobra.Command{
		Use: "load [FILE]", Short: `Add the images in an OCI or "docker save" archive`, Args: cobra.MaximumNArgs(1),
		Example: "  docker save my-image | paddock image load\n  paddock image load --tag my-image oci.tar",
	}
	tag := cmd.Flags().StringP("tag", "t", "", "give the image this `name`")
	input := cmd.Flags().StringP("input", "i", "", "the archive, as with Docker; the same as `FILE`")
	cmd.RunE = withStore(func(cmd *cobra.Command, images *store.Store, args []string) (err error) {
		if len(args) > 0 {
			*input = args[0]
		}
		archive := os.Stdin
		if *input != "" && *input != "-" {
			if archive, err = os.Open(*input); err != nil {
				return err
			}
			defer archive.Close()
		} else if isTerminal(archive) {
			return errors.New("name an archive, or pipe one in")
		}
		names, err := images.Load(cmd.Context(), archive, *tag)
		for _, name := range names {
			fmt.Println(termsafe.Line(name))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", archive.Name(), err)
		}
		return nil
	})
	return cmd
}

func imageRemove() *cobra.Command {
	return &cobra.Command{
		Use: "rm IMAGE...", Short: "Remove images by name or id", Example: "  paddock image rm my-image", Args: cobra.MinimumNArgs(1),
		RunE: withStore(func(_ *cobra.Command, images *store.Store, args []string) (err error) {
			for _, name := range args {
				err = errors.Join(err, images.Remove(name))
			}
			return err
		}),
	}
}
