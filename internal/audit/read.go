package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A Chain describes the records that were read and found to be in order.
type Chain struct {
	Records uint64
	// Head is the Hash of the last record. Nothing in the log vouches for that record.
	Head string
	// Ended says that the log has its KindEnd.
	Ended bool
	// Torn says that a last line was cut short, as by a crash. It is not counted.
	Torn bool
}

// A BrokenError says that a log is not as it was written.
type BrokenError struct {
	Line    uint64
	Problem string
}

func (e *BrokenError) Error() string {
	return fmt.Sprintf("the log is broken at line %d: %s", e.Line, e.Problem)
}

// errNewer is returned for a log in a format that came after this one.
var errNewer = errors.New("use a newer Paddock to read it")

// Read checks a log and calls each, unless it is nil, for one record after
// another. It stops at the first error. A record is vouched for by the next, so
// each has seen an edited record by the time that Read returns a *BrokenError.
func Read(r io.Reader, each func(*Record) error) (Chain, error) {
	var c Chain
	lines := scan(r)
	for lines.Scan() {
		line, whole := bytes.CutSuffix(lines.Bytes(), []byte("\n"))
		if !whole && lines.Err() != nil {
			break
		}
		if c.Ended {
			return c, &BrokenError{c.Records + 1, "something was added after the end"}
		}
		if !whole {
			c.Torn = true
			break
		}
		record, err := c.next(line)
		if err == nil && each != nil {
			err = each(record)
		}
		if err != nil {
			return c, err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return c, &BrokenError{c.Records + 1, "it is longer than any record"}
	}
	if lines.Err() == nil && c.Records == 0 {
		return c, &BrokenError{1, "there is no record, so this is not an audit log, or it was emptied"}
	}
	return c, lines.Err()
}

// scan yields lines with their newlines.
func scan(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), 2*maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			return i + 1, data[:i+1], nil
		}
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return lines
}

// next parses a line, checks that it continues the chain, and adds it to the chain.
func (c *Chain) next(line []byte) (*Record, error) {
	r := &Record{Line: line, Hash: hash(line)}
	number := c.Records + 1
	broken := func(format string, args ...any) (*Record, error) {
		return nil, &BrokenError{number, fmt.Sprintf(format, args...)}
	}
	if number == 1 {
		var format struct{ V int }
		if json.Unmarshal(line, &format) == nil && format.V > Version {
			return nil, fmt.Errorf("the log is in format %d, and this Paddock knows %d: %w", format.V, Version, errNewer)
		}
	}
	switch err := json.Unmarshal(line, r); {
	case err != nil || r.Version != Version:
		return broken("it is not an audit record")
	case r.Sequence > number:
		return broken("record %d is in the place of record %d, which was removed or moved", r.Sequence, number)
	case r.Sequence < number:
		return broken("record %d is in the place of record %d, so a line was inserted or moved", r.Sequence, number)
	case number == 1 && r.Previous != origin, (number == 1) != (r.Kind == KindBegin):
		return broken("a log has one beginning, on its first line")
	case number > 1 && r.Previous != c.Head:
		problem := fmt.Sprintf("its hash is not the one in line %d, so one of the two was edited or inserted", number)
		return nil, &BrokenError{number - 1, problem}
	case !r.complete():
		return broken("the record lacks its %q", r.Kind)
	}
	c.Records = number
	c.Head = r.Hash
	c.Ended = r.Kind == KindEnd
	return r, nil
}

// complete reports whether r has the part that its Kind names, if it names one.
func (r *Record) complete() bool {
	switch r.Kind {
	case KindBegin:
		return r.Begin != nil
	case KindStart:
		return r.Start != nil
	case KindOpen:
		return r.Open != nil
	case KindExec, KindProbe:
		return r.Exec != nil
	case KindExit:
		return r.Exit != nil
	case KindTransfer:
		return r.Transfer != nil
	case KindFile:
		return r.File != nil
	case KindPort:
		return r.Port != nil
	case KindSnapshot:
		return r.Snapshot != nil
	case KindNetwork:
		return r.Network != nil
	case KindTool:
		return r.Tool != nil
	case KindGap:
		return r.Gap != nil
	case KindVerify:
		return r.Verify != nil
	case KindClose:
		return r.Close != nil
	}
	return true
}
