package probe

import (
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// report prints one line of a probe's findings: a kind, and quoted fields, separated by tabs.
func report(kind string, fields ...string) {
	line := kind
	for _, field := range fields {
		line += "\t" + strconv.Quote(field)
	}
	_, _ = os.Stdout.WriteString(line + "\n")
}

// readHead returns the start of a file, or nothing if it cannot be read.
func readHead(path string) string {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 256<<10))
	return string(text)
}
