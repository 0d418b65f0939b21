package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"paddock/internal/isolation/advise"
	"paddock/internal/util/termsafe"
)

// interview asks at the terminal the questions that a request leaves open.
// It asks for the hosts to allow only if a starter will be written.
func interview(ctx context.Context, request *advise.Request, starter bool) error {
	keys := bufio.NewReader(os.Stdin)
	for asked := false; ; asked = true {
		answers, err := request.Resolve()
		if err != nil {
			return err
		}
		open := answers.Unanswered()
		if len(open) == 0 {
			if asked && starter && answers["tools"] != "none" && answers["network"] == "listed" && len(request.Allow) == 0 {
				return askHosts(ctx, keys, request)
			}
			return nil
		}
		if err := askQuestion(ctx, keys, request, open[0]); err != nil {
			return err
		}
	}
}

func askQuestion(ctx context.Context, keys *bufio.Reader, request *advise.Request, q advise.Question) error {
	fmt.Fprintln(os.Stderr, q.Text)
	for i, c := range q.Choices {
		fmt.Fprintf(os.Stderr, "  %d  %-8s %s\n", i+1, c.Word, c.Text)
	}
	return ask(ctx, keys, q.Name, func(line string) error {
		if n, err := strconv.Atoi(line); err == nil && n >= 1 && n <= len(q.Choices) {
			line = q.Choices[n-1].Word
		}
		if _, err := q.Choose(line); err != nil {
			return fmt.Errorf("type a number from 1 to %d, or %s", len(q.Choices), q.Words())
		}
		request.Answers[q.Name] = line
		return nil
	})
}

func askHosts(ctx context.Context, keys *bufio.Reader, request *advise.Request) error {
	fmt.Fprintln(os.Stderr, "Which hosts? Put spaces between them, or leave this empty to list them later.")
	return ask(ctx, keys, "allow", func(line string) error {
		request.Allow = strings.Fields(strings.ReplaceAll(line, ",", " "))
		_, err := request.Resolve()
		return err
	})
}

// ask reads lines until take accepts one, as the value of a flag.
func ask(ctx context.Context, keys *bufio.Reader, flag string, take func(line string) error) error {
	defer fmt.Fprintln(os.Stderr)
	for {
		fmt.Fprint(os.Stderr, flag+"> ")
		// A read of the terminal cannot be cancelled, so an interrupt leaves it behind.
		var line string
		read := make(chan error, 1)
		go func() {
			var err error
			line, err = keys.ReadString('\n')
			read <- err
		}()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-read:
			if err != nil {
				return fmt.Errorf("the input ended without an answer, so nothing was written; answer the question, or pass --%s", flag)
			}
		}
		err := take(strings.TrimSpace(line))
		if err == nil {
			return nil
		}
		fmt.Fprintln(os.Stderr, termsafe.Text(err.Error()))
	}
}
