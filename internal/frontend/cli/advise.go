package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"paddock/internal/isolation/advise"
	"paddock/internal/util/termsafe"
)

// A starter is the config and the task that "paddock advise" has written.
type starter struct {
	Files []string `json:"files"`
	// Command runs the task, from its directory.
	Command string `json:"command"`
}

func (a *app) advise() *cobra.Command {
	cmd := &cobra.Command{
		Use: "advise [--kind KIND] [--out DIR]", Short: "Choose a profile, and write a config and a task to start from",
		Long: "Asks the questions of the UK AI Security Institute's sandboxing protocol that the flags leave open,\n" +
			"and gives a profile with its reasons. The choice stays with those responsible for the evaluation.\n\nKinds:",
		Example: `  paddock advise
  paddock advise --kind coding --allow packages.example --out my-eval
  paddock advise --tools code --host simple --network none --json`,
		Args: cobra.NoArgs,
	}
	for _, k := range advise.Kinds() {
		cmd.Long += fmt.Sprintf("\n  %-12s%s", k.Name, k.Text)
	}
	request := advise.Request{Answers: advise.Answers{}}
	words := map[string]*string{}
	for _, q := range advise.Questions() {
		words[q.Name] = cmd.Flags().String(q.Name, "", q.Text+" An `answer` is "+q.Words())
	}
	cmd.Flags().StringVar(&request.Kind, "kind", "", "take the usual answers for this `kind` of evaluation")
	cmd.Flags().StringSliceVar(&request.Allow, "allow", nil, "a `host`[:port] that the sandbox needs; it implies --network listed")
	cmd.Flags().StringVar(&request.Image, "image", "", "the starter's `image`; at H3, a built-in image or a template's tag")
	out := cmd.Flags().String("out", "", "write a starter into this `folder`, replacing no file")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for name, word := range words {
			request.Answers[name] = *word
		}
		if isTerminal(os.Stdin) {
			if err := interview(cmd.Context(), &request, *out != ""); err != nil {
				return usageError(err)
			}
		}
		advice, err := advise.Advise(request)
		if err != nil {
			return usageError(err)
		}
		var written *starter
		if *out != "" {
			if written, err = writeStarter(advice, *out); err != nil {
				return err
			}
		}
		if *asJSON {
			return printJSON(struct {
				*advise.Advice
				Starter *starter `json:"starter,omitempty"`
			}{advice, written})
		}
		_, err = fmt.Print(termsafe.Text(describeAdvice(advice, written)))
		return err
	}
	return cmd
}

// writeStarter writes every file or none.
func writeStarter(advice *advise.Advice, dir string) (*starter, error) {
	files, err := advice.Starter(canLimit())
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("%w; give --out a folder that you can write", err)
	}
	written := &starter{Command: advice.Command()}
	for _, file := range files {
		path := filepath.Join(dir, file.Name)
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			written.Files = append(written.Files, path)
			_, err = f.WriteString(file.Text)
			err = errors.Join(err, f.Close())
		}
		if err == nil {
			continue
		}
		for _, ours := range written.Files {
			_ = os.Remove(ours)
		}
		if errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("%s exists, so nothing was written; move it, or give --out another folder", path)
		}
		return nil, fmt.Errorf("nothing was written: %w", err)
	}
	return written, nil
}

func describeAdvice(advice *advise.Advice, written *starter) string {
	var text strings.Builder
	// item wraps a paragraph, and indents it past its label.
	item := func(label, paragraph string) {
		line := label
		for word := range strings.FieldsSeq(paragraph) {
			if len(line)+len(word) >= 80 {
				text.WriteString(line + "\n")
				line = strings.Repeat(" ", len(label))
			}
			line += " " + word
		}
		text.WriteString(line + "\n")
	}
	fmt.Fprintf(&text, "Profile: %s\n", advice.Profile)
	if len(advice.Backends) > 0 {
		fmt.Fprintf(&text, "Backend: %s\n", strings.Join(advice.Backends, " or "))
	}
	text.WriteString("\nWhy\n")
	for _, r := range advice.Reasons {
		item("  "+r.Level+" ", r.Text)
	}
	if len(advice.Notes) > 0 {
		text.WriteString("\nNotes\n")
	}
	for _, note := range advice.Notes {
		item("  -", note)
	}
	text.WriteString("\nWhat AISI's guidance rules out, and what Paddock does with it\n")
	for _, c := range advice.RuledOut {
		if c.Applies {
			c.Levels += ", as here"
		}
		item("  -", c.Levels+": "+c.Why+" "+c.InPaddock)
	}
	if written == nil {
		text.WriteString("\nFor a config and a task to start from, add --out FOLDER.\n")
	} else {
		fmt.Fprintf(&text, "\nWrote %s. In that folder, run:\n  %s\n", strings.Join(written.Files, " and "), written.Command)
	}
	return text.String()
}
