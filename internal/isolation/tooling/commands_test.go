package tooling

import (
	"regexp"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	for rule, want := range map[string]string{
		"objdump -d *":              "",
		"/opt/tool * ...":           "",
		`C:\tools\dump.exe *`:       "",
		"python3 /opt/tool.py *":    "",
		"python3 -m json.tool":      "",
		"":                          "name a program",
		"obj* x":                    "is a pattern",
		"./tool":                    "absolute path",
		"cat ...":                   "must come last",
		"cat * ... x":               "must come last",
		"/bin/bash /opt/tool.sh":    "runs any command",
		`C:\Windows\CMD.EXE /c dir`: "runs any command",
		"env *":                     "runs any command",
		"python3":                   "fixed script",
		"python3.12 -c *":           "fixed script",
		"python3 -m *":              "fixed script",
		"python3 /opt/*.py":         "fixed script",
		"perl /opt/tool.pl ...":     "fixed script", // with no argument, it reads its input
	} {
		if err := Check(strings.Fields(rule)); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rule, err, want)
		}
	}
	if Check([]string{"objdump -d"}) == nil {
		t.Error("a whole command line passed as a program")
	}
}

func TestMatch(t *testing.T) {
	for rule, commands := range map[string]map[string]bool{
		"objdump -d *": {
			"objdump -d a.out": true, "objdump -d ../a.out": true, "objdump -d": false, "objdump -d a b": false, "objdump -D a": false,
			"objdump -d --plugin=x": false, "objdump -d @options": false, "/tmp/objdump -d a": false, "objdump2 -d a": false, "": false,
		},
		"cat -n /data/*.txt ...": {
			"cat -n": true, "cat -n /data/a.txt /data/b/c.txt": true, "cat": false, "cat -n /data/a.txt /etc/a.txt": false,
			"cat -n /data/../etc/a.txt": false, "cat -n /data/a..txt": true, "cat -n ...": false,
		},
		"head --lines=* a*a": {"head --lines=-3 aa": true, "head --lines=3 a": false, "head --bytes=3 aa": false},
		"true":               {"true": true, "true x": false},
	} {
		for command, want := range commands {
			if got := Match(strings.Fields(rule), strings.Fields(command)); got != want {
				t.Errorf("%q on %q: got %v", rule, command, got)
			}
		}
	}
}

func FuzzMatchArgument(f *testing.F) {
	f.Add("a*b*c", "abbc")
	f.Add("*a*a", "aa")
	f.Fuzz(func(t *testing.T, pattern, arg string) {
		plain, err := regexp.Compile("^(?s)" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		if err != nil || strings.ContainsAny(pattern+arg, "-+@/\\\uFFFD") {
			return
		}
		if got := matchArgument(pattern, arg); got != plain.MatchString(arg) {
			t.Errorf("%q on %q: got %v", pattern, arg, got)
		}
	})
}
