package winetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"paddock"
)

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// list runs a command that prints a JSON list, and returns that.
func (b *box) list(c paddock.Command) (list []string) {
	b.t.Helper()
	out := b.output(c)
	if err := json.Unmarshal([]byte(out), &list); err != nil {
		b.t.Fatalf("%q printed %q", c.Args, out)
	}
	return list
}

func (b *box) fails(c paddock.Command, code int, why string) {
	b.t.Helper()
	if r := b.run(c); r.ExitCode != code || !strings.Contains(string(r.Stderr.Data), why) {
		b.t.Errorf("%q exited with %d: %s", c.Args, r.ExitCode, r.Stderr.Data)
	}
}

func TestResults(t *testing.T) {
	b := open(t)
	for _, code := range []int{0, 3, 259, 0xC0000005} {
		r := b.run(command(subject, "exit", fmt.Sprint(code)))
		b.equal("result", fmt.Sprintf("%d %s %s", r.ExitCode, r.Stdout.Data, r.Stderr.Data), fmt.Sprint(code, " out err"))
	}
	b.fails(command("no-such-program"), 127, "no-such-program: ")
	b.fails(paddock.Command{Args: []string{"cmd"}, Dir: "absent"}, 126, "cannot change to the folder")
	b.fails(paddock.Command{Args: []string{"cmd"}, Terminal: &paddock.TerminalSize{Rows: 24, Cols: 80}}, 126, "terminal")
}

func TestInput(t *testing.T) {
	b := open(t)
	cat := command(subject, "cat")
	b.equal("no input", b.output(cat), "")
	for _, input := range []string{"a\r\nb\n\x1a\x00c", noise(3<<20 + 5)} {
		cat.Stdin = strings.NewReader(input)
		b.equal("input", b.output(cat), input)
	}
	var streamed strings.Builder
	cat.Stdin = io.MultiReader(strings.NewReader(noise(200_000))) // hides the length, so that the input is streamed
	cat.Stdout = &streamed
	b.output(cat)
	b.equal("streams", streamed.String(), noise(200_000))
	ignoresInput := command(subject, "exit", "0")
	ignoresInput.Stdin = strings.NewReader(noise(1 << 20))
	b.equal("unwanted input", b.output(ignoresInput), "out")
}

func TestEnvironmentAndDirectory(t *testing.T) {
	b := open(t)
	env := b.list(paddock.Command{Args: []string{subject, "env"}, Env: map[string]string{"pAtH": `C:\x`, "New": "é=%OS%"}})
	env = slices.DeleteFunc(env, func(v string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(v), "=")
		return name != "PATH" && name != "NEW" && name != "OS"
	})
	b.equal("variables", strings.Join(env, " "), `New=é=%OS% OS=Windows_NT pAtH=C:\x`)
	b.write(`sub\file`, "")
	for dir, want := range map[string]string{"": b.dir, "sub": b.dir + `\sub`, "C:/windows": `C:\windows`, `\`: `C:\`} {
		b.equal("folder", b.output(paddock.Command{Args: []string{subject, "pwd"}, Dir: dir}), want)
	}
}

func TestLookup(t *testing.T) {
	b := open(t)
	for _, name := range []string{`bin\tool.bat`, `bin\tool.cmd`, "tool.bat", "hostname.bat"} {
		b.write(name, "@echo "+name)
	}
	for _, c := range []struct{ name, path, extensions, want string }{
		{"tool", b.dir + `\bin`, ".BAT;.CMD", `bin\tool.bat`},
		{"TOOL", `C:\absent;;"` + b.dir + `\bin"`, ".CMD;.BAT", `bin\tool.cmd`},
		{"bin/tool.cmd", "", ".EXE", `bin\tool.cmd`},
		{"tool", `C:\absent`, ".BAT", "tool.bat"},
	} {
		env := map[string]string{"Path": c.path, "PathExt": c.extensions}
		b.equal(c.name, b.output(paddock.Command{Args: []string{c.name}, Env: env}), c.want+"\r\n")
	}
	if strings.Contains(b.output(command("hostname")), ".bat") {
		t.Error("a file in the working folder stood in for a system program")
	}
}

func TestQuoting(t *testing.T) {
	b := open(t)
	passes := func(through []string, args ...string) {
		t.Helper()
		b.equal(through[0], fmt.Sprintf("%q", b.list(command(slices.Concat(through, args)...))), fmt.Sprintf("%q", args))
	}
	passes([]string{subject, "args"}, "", "a b", `Write-Host "x y"; 'z'`, `C:\a b\`, `\"`, "%OS% & ^", "two\nlines", "é世😀")
	passes([]string{"cmd.exe", "/c", subject, "args"}, "", "a b", "c")
	b.write("pass on.bat", `@"`+subject+`" args %*`)
	passes([]string{"pass on.bat"}, "plain", "", "a b", "a&echo", "x|y>z", `C:\a b\`, "a,b=c")
	b.fails(command("pass on.bat", "two\nlines"), 126, "line break")

	for script, want := range map[string]string{
		"echo a & echo b":              "a \r\nb\r\n",
		`echo "a  b" %OS%`:             "\"a  b\" Windows_NT\r\n",
		`"` + subject + `" args "a b"`: `["a b"]`,
	} {
		b.equal(script, b.output(command("cmd.exe", "/c", script)), want)
	}
	b.equal("exit code", b.run(command("CMD", "/d", "/C", "exit 7")).ExitCode, 7)
}

func TestLostReplyRunsOnce(t *testing.T) {
	b := open(t)
	b.machine.lose.Store(1) // the reply to "daemon"
	b.write("count", "")
	b.machine.lose.Store(2)
	b.equal("output", b.output(command("cmd", "/c", "echo x>>count& echo done")), "done\r\n")
	b.equal("runs", b.read("count"), "x\r\n")
}

func TestUsers(t *testing.T) {
	b := open(t)
	_, own, _ := strings.Cut(strings.TrimSpace(b.output(command("whoami"))), `\`)
	for _, user := range []string{"root", strings.ToUpper(own)} {
		b.equal(user, b.output(paddock.Command{Args: []string{subject, "exit", "0"}, User: user}), "out")
	}
	for _, user := range []string{"Administrator", "1000", "root:other"} {
		b.fails(paddock.Command{Args: []string{subject, "exit", "0"}, User: user}, 126, "a Windows box acts only as")
	}
	if _, err := b.ReadFile(t.Context(), subject, paddock.ReadOptions{User: "nobody"}); !errors.Is(err, paddock.ErrUnknownUser) {
		t.Error(err)
	}
	if _, err := runGuest(t.Context(), strings.Repeat("A", 44), "armored", "-", "1000:1000:", "daemon"); err == nil {
		t.Error("a guest started for another user")
	}
}
