package client

import (
	"cmp"
	"fmt"
	"io"

	"paddock/internal/guest/output"
	"paddock/internal/util/ringbuf"
)

// The indexes of a command's two output streams.
const (
	stdout = 0
	stderr = 1
)

// A collector takes a command's output. It passes it on to the command's writers, or else keeps the end of it.
type collector struct {
	streams bool
	writers [2]io.Writer

	limit   int
	tails   [2]*ringbuf.Buffer
	skipped [2]int64 // what the guest dropped before the start of each tail
}

func newCollector(cmd *Command) *collector {
	limit := cmp.Or(cmd.OutputLimit, DefaultOutputLimit)
	return &collector{
		streams: cmd.streams(),
		writers: [2]io.Writer{cmd.Stdout, cmd.Stderr},
		limit:   limit,
		tails:   [2]*ringbuf.Buffer{ringbuf.New(limit), ringbuf.New(limit)},
	}
}

// write adds data to a stream, after a gap of skipped bytes.
func (c *collector) write(stream int, data []byte, skipped int64) error {
	if !c.streams {
		c.skipped[stream] += skipped
		_, _ = c.tails[stream].Write(data)
		return nil
	}
	if w := c.writers[stream]; w != nil {
		if _, err := w.Write(data); err != nil {
			return fmt.Errorf("writing the command's output: %w", err)
		}
	}
	return nil
}

// room is how much more of a stream fits within the limit.
func (c *collector) room(stream int) int { return c.tails[stream].Room() }

// total counts the bytes that were written to both tails.
func (c *collector) total() int64 { return c.tails[stdout].End() + c.tails[stderr].End() }

// output returns what has been kept of a stream.
func (c *collector) output(stream int) output.Output {
	tail := c.tails[stream]
	if tail.End() == 0 {
		return output.Output{}
	}
	return output.New(tail.Bytes(), c.skipped[stream]+tail.Start(), c.limit)
}
