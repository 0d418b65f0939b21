// Package tooling decides which commands may run in a box at the tooling level T1.
package tooling

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// ellipsis, at the end of a rule, repeats the pattern before it any number of times.
const ellipsis = "..."

// These programs run whatever they are given. The lists catch a mistake, but
// no list can know every program that has such an option.
var (
	shells = strings.Fields(`sh ash bash csh dash fish ksh mksh rbash tcsh yash zsh busybox toybox cmd powershell pwsh
		chroot doas env flock ionice nice nohup nsenter parallel runuser script setpriv setsid stdbuf
		su sudo taskset time timeout unshare watch xargs`)
	interpreters = regexp.MustCompile(`^(python|pypy|perl|ruby|node|nodejs|deno|bun|php|lua|luajit|tclsh|rscript|[gmn]?awk)[0-9.]*$`)
)

// Check says what is wrong with a rule: a program, and a pattern for each argument.
func Check(rule []string) error {
	if len(rule) == 0 || rule[0] == "" {
		return errors.New(`name a program and its arguments, as in [objdump, -d, "*"]`)
	}
	program, args := rule[0], rule[1:]
	slashed := strings.ReplaceAll(program, `\`, "/")
	name := strings.TrimSuffix(strings.ToLower(path.Base(slashed)), ".exe")
	hasDirectory := strings.Contains(slashed, "/")
	hasDriveLetter := strings.Index(slashed, ":/") == 1
	repeat := slices.Index(rule, ellipsis)
	switch {
	case strings.Contains(program, "*"):
		return fmt.Errorf("the program %q is a pattern; name it exactly", program)
	case hasDirectory && !path.IsAbs(slashed) && !hasDriveLetter:
		return fmt.Errorf("which program %q is depends on the working folder; give its absolute path", program)
	case !hasDirectory && strings.Contains(program, " "):
		return fmt.Errorf(`%q is not one word; make each argument an item, as in [objdump, -d, "*"]`, program)
	case repeat >= 0 && (repeat < 2 || repeat != len(rule)-1):
		return errors.New(`"..." repeats the pattern before it, and must come last, as in [cat, "*", "..."]`)
	case slices.Contains(shells, name):
		return fmt.Errorf("%s runs any command, which is T0; list the program that it would run", program)
	case interpreters.MatchString(name) && !hasFixedScript(args):
		return fmt.Errorf("%s could run code that the model wrote, which is T0; give it a fixed script as its first argument", program)
	}
	return nil
}

// hasFixedScript reports whether an interpreter's arguments start with a script's path, or with -m and a module.
func hasFixedScript(args []string) bool {
	if len(args) > 0 && args[0] == "-m" {
		args = args[1:]
	}
	if len(args) == 0 {
		return false
	}
	script := args[0]
	if strings.HasPrefix(script, "-") || strings.Contains(script, "*") || script == "/dev/stdin" {
		return false
	}
	// An ellipsis would make the script optional, and without one an interpreter runs its input.
	return len(args) == 1 || args[1] != ellipsis
}

// Match reports whether a rule that passed Check permits a command.
func Match(rule, command []string) bool {
	if len(command) == 0 || command[0] != rule[0] {
		return false
	}
	patterns, args := rule[1:], command[1:]
	fixed := len(patterns)
	if slices.Contains(patterns, ellipsis) {
		fixed -= 2 // The ellipsis and the pattern before it match any number of arguments.
	} else if len(args) > fixed {
		return false
	}
	for i, arg := range args {
		if !matchArgument(patterns[min(i, fixed)], arg) {
			return false
		}
	}
	return len(args) >= fixed
}

// matchArgument matches one argument against a pattern in which "*" stands for any text.
func matchArgument(pattern, arg string) bool {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return arg == pattern
	}
	// An option, or a file of options, could make a program run another.
	if parts[0] == "" && arg != "" && strings.ContainsRune("-+@", rune(arg[0])) {
		return false
	}
	// In a pattern for a path, the wildcard must not lead out of the directory.
	separator := func(r rune) bool { return r == '/' || r == '\\' }
	if strings.ContainsFunc(pattern, separator) && slices.Contains(strings.FieldsFunc(arg, separator), "..") {
		return false
	}
	rest, ok := strings.CutPrefix(arg, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, part)
		}
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

var (
	harmlessName = regexp.MustCompile(`^(LANG|LC_[A-Z]+|TERM|NO_COLOR|COLUMNS|LINES|INSPECT_SANDBOX_JSON_RPC_RESPONSE_MAX_BYTES)$`)
	plainValue   = regexp.MustCompile(`^[\w.@+-]*$`)
)

// SafeVariable reports whether a caller may set a variable. Many, such as PATH and
// LD_PRELOAD, would choose the code that runs.
func SafeVariable(name, value string) bool {
	return harmlessName.MatchString(name) && plainValue.MatchString(value)
}
