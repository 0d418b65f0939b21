package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// syncDelay is how long a record may wait for the disk.
const syncDelay = time.Second

// errFull is returned for a KindStart when the log has no room for another sandbox.
var errFull = errors.New("it has no room for another sandbox; raise PADDOCK_AUDIT_LIMIT")

// A Writer adds to one run's log. It is safe for concurrent use.
type Writer struct {
	path    string
	syncing sync.Mutex // taken before mu

	mu     sync.Mutex
	file   *file
	budget budget
	timer  *time.Timer // set while records wait for the disk
	broken error       // no more can be written
	lost   error       // why a record that had room was not written
}

// Create begins the log of begin.Run in dir. It will not outgrow limit, or
// defaultLimit if that is zero.
func Create(dir string, begin Begin, limit int64) (*Writer, error) {
	w := &Writer{
		path:   filepath.Join(dir, begin.Run+suffix),
		budget: budget{limit: cmp.Or(limit, defaultLimit), accounts: map[string]*[shares]account{"": {}}},
	}
	first, err := encode(Record{Time: time.Now().UTC(), Kind: KindBegin, Begin: &begin}, maxClose)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		w.file, err = createFile(w.path, first)
	}
	if err != nil {
		return nil, w.explain(err)
	}
	return w, nil
}

func (w *Writer) explain(err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%w; make room there, or set PADDOCK_AUDIT_DIR to a folder of yours on a local disk", cause.Err)
	}
	return fmt.Errorf("the audit log %s cannot be written: %w", w.path, err)
}

// Path is where the log is.
func (w *Writer) Path() string { return w.path }

// Head returns the Sequence and the Hash of the latest record.
func (w *Writer) Head() (uint64, string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.file.sequence, w.file.head
}

// Append hands r to the kernel and returns its Sequence, which is zero if the
// log's limit left it out. It fills in the chain, and Time if that is not set.
// After an error the log is still whole, and Append may be called again.
func (w *Writer) Append(r Record) (uint64, error) {
	if r.Time.IsZero() {
		r.Time = time.Now().UTC()
	}
	w.mu.Lock()
	room := w.budget.room(&r, w.file.size)
	w.mu.Unlock()
	var body []byte
	if room > 0 {
		var err error // a long record takes a while, and must not hold up the others
		if body, err = encode(r, lineSize(&r, room)); err != nil {
			return 0, w.explain(err)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	sequence, err := w.appendLocked(&r, body)
	if err != nil {
		return 0, w.explain(err)
	}
	return sequence, nil
}

func (w *Writer) appendLocked(r *Record, body []byte) (uint64, error) {
	if w.broken != nil {
		return 0, w.broken
	}
	owner, which, size := w.budget.owner(r.Sandbox), shareOf(r), int64(len(body)+chainSize)
	a := &w.budget.accounts[owner][which]
	fits := body != nil && size <= w.budget.room(r, w.file.size)
	if r.Kind == KindClose && owner != "" {
		defer w.settleLocked(owner)
		_ = w.tellAllLocked(owner)
	}
	if !fits && r.Kind == KindStart {
		return 0, errFull
	} else if !fits {
		// The first is told at once, so that a crash cannot hide the gap.
		if a.spent, a.omitted = true, a.omitted+1; a.omitted >= 4*a.told && w.budget.room(&Record{}, w.file.size) > minLine {
			return 0, w.tellLocked(owner, which)
		}
		return 0, nil
	}
	if err := w.writeLocked(body); err != nil {
		w.lost = err
		a.omitted++
		return 0, err
	}
	if a.used += size; (r.Kind == KindStart || r.Kind == KindOpen) && w.budget.accounts[r.Sandbox] == nil {
		w.budget.accounts[r.Sandbox] = new([shares]account)
	}
	return w.file.sequence, nil
}

// settleLocked closes a sandbox's accounts, and leaves to the run what could not be told.
func (w *Writer) settleLocked(sandbox string) {
	for which, a := range w.budget.accounts[sandbox] {
		w.budget.accounts[""][which].omitted += a.omitted - a.told
	}
	delete(w.budget.accounts, sandbox)
}

// tellLocked counts the records that were left out since it last did.
func (w *Writer) tellLocked(owner string, which share) error {
	a := &w.budget.accounts[owner][which]
	if a.omitted == a.told {
		return nil
	}
	err := w.noteLocked(Record{Kind: KindOmitted, Sandbox: owner, Count: a.omitted - a.told, Of: shareNames[which]})
	if err == nil {
		a.told = a.omitted
	}
	return err
}

func (w *Writer) tellAllLocked(owner string) (err error) {
	for which := range shares {
		err = cmp.Or(err, w.tellLocked(owner, which))
	}
	return err
}

// noteLocked writes one of the log's own records.
func (w *Writer) noteLocked(r Record) error {
	r.Time = time.Now().UTC()
	body, err := encode(r, minLine)
	if err != nil {
		return err
	}
	return w.writeLocked(body)
}

func (w *Writer) writeLocked(body []byte) error {
	if w.timer == nil {
		w.timer = time.AfterFunc(syncDelay, w.sync)
	}
	return w.file.append(body)
}

func (w *Writer) sync() {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	w.mu.Lock()
	w.timer = nil
	w.mu.Unlock()
	// A second try would succeed without the records that the first one lost.
	if err := w.file.keep(w.path); err != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.broken = cmp.Or(w.broken, err)
	}
}

// Close ends the log. It also reports any record that could not be written.
func (w *Writer) Close() error {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.broken
	for _, owner := range slices.Sorted(maps.Keys(w.budget.accounts)) {
		if err == nil {
			err = w.tellAllLocked(owner)
		}
	}
	if err == nil {
		err = w.noteLocked(Record{Kind: KindEnd})
	}
	if w.broken = errors.New("its run has ended"); w.timer != nil {
		w.timer.Stop()
	}
	if err = cmp.Or(err, w.file.keep(w.path), w.file.close()); err != nil {
		return w.explain(err)
	} else if w.lost != nil {
		return fmt.Errorf("records are missing, as for a time %w", w.explain(w.lost))
	}
	return nil
}
