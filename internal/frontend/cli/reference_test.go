package cli

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "rewrite the command reference")

func allCommands(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		all = append(all, cmd)
		all = append(all, allCommands(cmd)...)
	}
	return all
}

func TestTheReferenceIsCurrent(t *testing.T) {
	const file = "../../../docs/commands.md"
	var page strings.Builder
	page.WriteString("# Command reference\n\n")
	page.WriteString("`make docs` writes this page from the program's help. [Command line](cli.md) has the exit codes and settings.\n")
	for _, cmd := range allCommands(new(app).root()) {
		fmt.Fprintf(&page, "\n## %s\n\n```text\n", cmd.CommandPath())
		cmd.SetOut(&page)
		if err := cmd.Help(); err != nil {
			t.Fatal(err)
		}
		page.WriteString("```\n")
	}
	if *update {
		if err := os.WriteFile(file, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(file); string(have) != page.String() {
		t.Error(`docs/commands.md is out of date; run "make docs"`)
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, cmd := range allCommands(new(app).root()) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			_, line, _ = strings.Cut(line, "paddock ")
			line, _, _ = strings.Cut(line, " > ")
			named, args, err := new(app).root().Find(strings.Fields(line))
			if err == nil {
				err = named.ParseFlags(args)
			}
			if err == nil {
				err = named.ValidateArgs(named.Flags().Args())
			}
			if err != nil {
				t.Errorf("paddock %s: %v", strings.TrimSpace(line), err)
			}
		}
	}
}
