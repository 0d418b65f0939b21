package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"paddock/internal/util/termsafe"
)

// say prints a message for the user. It may quote a box or a file, so it is escaped.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "paddock: "+termsafe.Text(fmt.Sprintf(format, args...)))
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func printJSON(value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Printf("%s\n", termsafe.JSON(text))
	}
	return err
}

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.ReplaceAll(termsafe.Line(cell), "\t", " ")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}
