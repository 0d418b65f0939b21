//go:build linux || windows

package relay

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// openSource returns the input of "armored", having checked that all of it is there:
//
//	"-"                     base64 on standard input
//	parts:N:PREFIX          the files PREFIX0 to PREFIX(N-1), which are then removed
//	disc:LABEL:OFFSET:SIZE  some bytes of the CD whose volume id is LABEL
func openSource(source string) (io.ReadCloser, error) {
	fields := strings.Split(source, ":")
	switch {
	case source == "-":
		data, err := io.ReadAll(base64.NewDecoder(base64.StdEncoding, os.Stdin))
		return io.NopCloser(bytes.NewReader(data)), err
	case fields[0] == "parts" && len(fields) >= 3:
		prefix := strings.Join(fields[2:], ":")
		if count, err := strconv.ParseUint(fields[1], 10, 16); err == nil {
			return openParts(prefix, int(count))
		}
	case fields[0] == "disc" && len(fields) == 4:
		offset, offsetErr := strconv.ParseUint(fields[2], 10, 40)
		size, sizeErr := strconv.ParseUint(fields[3], 10, 40)
		if offsetErr == nil && sizeErr == nil {
			return openDisc(fields[1], int64(offset), int64(size))
		}
	}
	return nil, fmt.Errorf("%q is not a source", source)
}

// parts reads numbered files as one, with one of them open at a time.
type parts struct {
	prefix      string
	count, next int
	current     *os.File
}

func openParts(prefix string, count int) (io.ReadCloser, error) {
	p := &parts{prefix: prefix, count: count}
	for i := range count {
		if _, err := os.Stat(p.path(i)); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

func (p *parts) path(i int) string { return p.prefix + strconv.Itoa(i) }

func (p *parts) Read(b []byte) (int, error) {
	for {
		if p.current != nil {
			n, err := p.current.Read(b)
			if !errors.Is(err, io.EOF) {
				return n, err
			}
			p.current.Close()
			p.current = nil
		}
		if p.next == p.count {
			return 0, io.EOF
		}
		next, err := os.Open(p.path(p.next))
		if err != nil {
			return 0, err
		}
		p.current = next
		p.next++
	}
}

// Close removes the files.
func (p *parts) Close() error {
	if p.current != nil {
		p.current.Close()
	}
	for i := range p.count {
		_ = os.Remove(p.path(i))
	}
	return nil
}
