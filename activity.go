package paddock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"maps"
	"slices"
	"sync"
	"time"

	"paddock/internal/audit"
)

// announce records what is about to be done in the box, and returns the record's
// number. After an error it must not be done.
func (b *Box) announce(r audit.Record) (uint64, error) {
	s := b.sandbox
	if s.life.Err() != nil {
		return 0, cmp.Or(context.Cause(b.life), context.Cause(s.life))
	}
	r.Sandbox, r.Box = s.id, b.name
	sequence, err := s.run.append(r)
	return sequence, s.recordFault(b.name, err)
}

// conclude records how something that was announced has ended. It returns
// outcome, unless the record cannot be written.
func (b *Box) conclude(r audit.Record, outcome error) error {
	r.Box, r.Error = b.name, logged(outcome)
	return b.sandbox.recordFault(b.name, cmp.Or(b.sandbox.record(r), outcome))
}

// audited records a command, and calls run unless there is a refusal.
func (b *Box) audited(c *Command, refusal error, run func() (*Result, error)) (*Result, error) {
	about := &audit.Exec{Args: c.Args, Env: slices.Sorted(maps.Keys(c.Env)), Dir: c.Dir, User: c.User, Trusted: c.Trusted}
	r := audit.Record{Kind: audit.KindExec, Exec: about, Error: logged(refusal)}
	switch {
	case refusal != nil:
	case c.announced:
		r.Kind = ""
	case b.checking.Load():
		// A check's arguments come from the spec, and often hold a password.
		if r.Kind, about.Origin, about.Args = audit.KindProbe, "health", c.Args[:1]; b.checked.Swap(true) {
			r.Kind = ""
		}
	case c.self:
		r.Kind, about.Origin = audit.KindProbe, "paddock"
	}
	if r.Kind == "" {
		return run()
	}
	sequence, err := b.announce(r)
	if err = cmp.Or(err, refusal); err != nil {
		return nil, err
	}
	begun := time.Now()
	result, err := run()
	if r.Kind == audit.KindProbe {
		return result, b.sandbox.recordFault(b.name, err)
	}
	b.sandbox.gaps.collect()
	exit := &audit.Exit{Exec: sequence, Code: -1, Seconds: float64(time.Since(begun).Microseconds()) / 1e6}
	if err == nil {
		exit.Code = result.ExitCode
	}
	if err := b.conclude(audit.Record{Kind: audit.KindExit, Exit: exit}, err); err != nil {
		return nil, err
	}
	return result, nil
}

// transfer records a transfer around move, which writes to its argument what it moves.
func (b *Box) transfer(t audit.Transfer, move func(*tally) error) error {
	t.Path = b.resolve(t.Path)
	sequence, err := b.announce(audit.Record{Kind: audit.KindTransfer, Transfer: &t})
	if err != nil {
		return err
	}
	moved := &tally{sum: sha256.New()}
	err = move(moved)
	file := &audit.File{Op: t.Op, Path: t.Path, User: t.User, Transfer: sequence}
	moved.mu.Lock()
	if file.Bytes = moved.bytes; err == nil && moved.bytes <= maxHashed {
		file.SHA256 = hex.EncodeToString(moved.sum.Sum(nil))
	}
	moved.mu.Unlock()
	return b.conclude(audit.Record{Kind: audit.KindFile, File: file}, err)
}

// maxHashed is the largest transfer that gets a digest. Hashing can be slower than moving.
const maxHashed = 1 << 20

// A tally counts and hashes bytes. A command's input may still reach it after the command's end.
type tally struct {
	mu    sync.Mutex
	bytes int64
	sum   hash.Hash
}

func (t *tally) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes += int64(len(p)); t.bytes <= maxHashed {
		t.sum.Write(p)
	}
	return len(p), nil
}
