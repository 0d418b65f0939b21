package recorder

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"sync"
	"time"

	"paddock/internal/audit"
	"paddock/internal/run/fault"
)

// maxHashed is the largest transfer that gets a digest. Hashing can be slower than moving.
const maxHashed = 1 << 20

// A Box records the calls on one box.
type Box struct {
	sandbox *Sandbox
	name    string
	ended   func() error
}

// Box returns the recorder for a box. Once ended returns an error, new calls fail with that error and are not recorded.
func (s *Sandbox) Box(name string, ended func() error) *Box {
	return &Box{sandbox: s, name: name, ended: ended}
}

// Fault returns err, after recording it if it is a fault that is new.
func (b *Box) Fault(err error) error { return b.sandbox.Fault(b.name, err) }

// Begin records what is about to be done in the box, and returns the record's
// number. After an error it must not be done.
func (b *Box) Begin(record audit.Record) (uint64, error) {
	if err := b.ended(); err != nil {
		return 0, err
	}
	record.Box = b.name
	sequence, err := b.sandbox.append(record)
	return sequence, b.Fault(err)
}

// finish records how something has ended. It returns outcome, unless the record cannot be written.
func (b *Box) finish(record audit.Record, outcome error) error {
	record.Box = b.name
	record.Error = fault.Redacted(outcome)
	err := b.sandbox.Record(record)
	return b.Fault(cmp.Or(err, outcome))
}

// Exec records a command, calls run, and records its exit.
func (b *Box) Exec(command *audit.Exec, run func() (exitCode int, err error)) error {
	sequence, err := b.Begin(audit.Record{Kind: audit.KindExec, Exec: command})
	if err != nil {
		return err
	}
	begun := time.Now()
	code, err := run()
	exit := &audit.Exit{Exec: sequence, Code: code, Seconds: float64(time.Since(begun).Microseconds()) / 1e6}
	if err != nil {
		exit.Code = -1
	}
	return b.finish(audit.Record{Kind: audit.KindExit, Exit: exit}, err)
}

// Forbidden records a command that may not run. It returns refusal, unless the record cannot be written.
func (b *Box) Forbidden(command *audit.Exec, refusal error) error {
	_, err := b.Begin(audit.Record{Kind: audit.KindExec, Exec: command, Error: fault.Redacted(refusal)})
	return cmp.Or(err, refusal)
}

// Probe records a command of Paddock's own, and calls run. Its exit is not recorded.
func (b *Box) Probe(command *audit.Exec, run func() error) error {
	if _, err := b.Begin(audit.Record{Kind: audit.KindProbe, Exec: command}); err != nil {
		return err
	}
	return b.Fault(run())
}

// Transfer records a transfer, calls move, and records the outcome. Move writes to its argument what it moves.
func (b *Box) Transfer(transfer audit.Transfer, move func(moved io.Writer) error) error {
	sequence, err := b.Begin(audit.Record{Kind: audit.KindTransfer, Transfer: &transfer})
	if err != nil {
		return err
	}
	moved := &hashCounter{sum: sha256.New()}
	err = move(moved)
	size, digest := moved.total()
	file := &audit.File{Op: transfer.Op, Path: transfer.Path, User: transfer.User, Transfer: sequence, Bytes: size}
	if err == nil {
		file.SHA256 = digest
	}
	return b.finish(audit.Record{Kind: audit.KindFile, File: file}, err)
}

// A hashCounter counts and hashes bytes. It has a lock because a command's input may still reach it after the command's end.
type hashCounter struct {
	mu    sync.Mutex
	bytes int64
	sum   hash.Hash
}

func (c *hashCounter) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += int64(len(p))
	if c.bytes <= maxHashed {
		c.sum.Write(p)
	}
	return len(p), nil
}

// total returns the count so far, and the digest unless the count is above maxHashed.
func (c *hashCounter) total() (size int64, digest string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes > maxHashed {
		return c.bytes, ""
	}
	return c.bytes, hex.EncodeToString(c.sum.Sum(nil))
}
