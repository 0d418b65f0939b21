package cli

import (
	"os"

	"github.com/spf13/cobra"

	"paddock/internal/config/schema"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema (compose | policy)", Short: "Print the JSON Schema of x-paddock in a compose file, or of a policy file",
		Example:   "  paddock schema compose > paddock.schema.json",
		ValidArgs: []string{"compose", "policy"}, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(_ *cobra.Command, args []string) error {
			text, err := schema.Files.ReadFile(args[0] + ".json")
			if err == nil {
				_, err = os.Stdout.Write(text)
			}
			return err
		},
	}
}
