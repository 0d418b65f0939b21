package cli

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"paddock/internal/assets"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "version", Short: "Print the versions of Paddock and of its gVisor", Args: cobra.NoArgs,
		Example: "  paddock version --json",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return printJSON(map[string]string{"version": version, "gvisor": assets.GVisorVersion(), "platform": platform})
		}
		_, err := fmt.Printf("paddock %s %s\ngVisor %s\n", version, platform, cmp.Or(assets.GVisorVersion(), "is not built in"))
		return err
	}
	return cmd
}
