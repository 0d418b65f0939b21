package daemon

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/windows"
)

// commandLine returns the program to start for the file at path, and the one
// string that Windows passes it. Most programs split that as the C library
// does, but cmd.exe has its own rules.
func commandLine(path string, args []string) (program, line string, err error) {
	name := strings.ToLower(filepath.Base(path))
	switch {
	case name == "cmd.exe":
		return path, shellLine(path, args[1:]), nil
	case strings.HasSuffix(name, ".bat"), strings.HasSuffix(name, ".cmd"):
		return batchLine(path, args[1:])
	}
	return path, windows.ComposeCommandLine(append([]string{filepath.FromSlash(args[0])}, args[1:]...)), nil
}

// shellLine returns the command line for cmd.exe. A single argument after /c is passed unchanged, as "sh -c"
// takes its script. Several arguments are words, and are quoted where they need it. Either way cmd.exe
// strips the outer quotes, and acts on its operators and variables.
func shellLine(shell string, args []string) string {
	flag := slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "/c") || strings.EqualFold(arg, "/k") })
	if flag < 0 || flag == len(args)-1 {
		return windows.ComposeCommandLine(append([]string{shell}, args...))
	}
	words := slices.Clone(args[flag+1:])
	if len(words) > 1 {
		for i, word := range words {
			words[i] = windows.EscapeArg(word)
		}
	}
	return windows.ComposeCommandLine(append([]string{shell}, args[:flag+1]...)) + ` "` + strings.Join(words, " ") + `"`
}

// batchLine has cmd.exe run a batch file, without acting on anything in its arguments.
func batchLine(script string, args []string) (shell, line string, err error) {
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return "", "", err
	}
	var words []string
	for _, word := range append([]string{script}, args...) {
		if strings.ContainsAny(word, "\r\n") {
			return "", "", errors.New("an argument of a batch file cannot hold a line break")
		}
		words = append(words, batchWord(word))
	}
	shell = system + `\cmd.exe`
	return shell, windows.EscapeArg(shell) + ` /d /e:on /v:off /s /c "` + strings.Join(words, " ") + `"`, nil
}

// needsBatchQuotes reports whether a character may mean something to cmd.exe outside quotes.
func needsBatchQuotes(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"%&'()<>[]^{|}!,;=`+"`", r)
}

// batchWord quotes an argument of a batch file. It leaves a plain word bare, since a script sees the quotes in %1.
func batchWord(word string) string {
	if word != "" && !strings.ContainsFunc(word, needsBatchQuotes) {
		return word
	}
	var quoted strings.Builder
	slashes := 0
	for _, c := range []byte(word) {
		switch c {
		case '"':
			// Backslashes before a quote are doubled, for a program that the script passes this to.
			quoted.WriteString(strings.Repeat(`\`, slashes) + `""`)
		case '%':
			// Quotes do not stop %NAME% from expanding. An empty slice of a variable after each sign does.
			quoted.WriteString(`%%cd:~,%`)
		default:
			quoted.WriteByte(c)
		}
		if c == '\\' {
			slashes++
		} else {
			slashes = 0
		}
	}
	return `"` + quoted.String() + strings.Repeat(`\`, slashes) + `"`
}
