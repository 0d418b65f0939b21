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
	broken error       // why no more can be written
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

// Append writes r, without waiting for the disk, and returns its Sequence, which is zero if the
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
		// Encoding a long record takes a while, so it happens outside the lock.
		var err error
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

// appendLocked writes r's encoded body if that fits its share, and otherwise counts r as omitted. A nil body never fits.
func (w *Writer) appendLocked(r *Record, body []byte) (uint64, error) {
	if w.broken != nil {
		return 0, w.broken
	}
	owner := w.budget.owner(r.Sandbox)
	which := shareOf(r)
	size := int64(len(body) + chainSize)
	a := &w.budget.accounts[owner][which]
	fits := body != nil && size <= w.budget.room(r, w.file.size)
	if r.Kind == KindClose && owner != "" {
		defer w.closeAccountsLocked(owner)
		_ = w.reportAllOmittedLocked(owner)
	}
	if !fits && r.Kind == KindStart {
		return 0, errFull
	}
	if !fits {
		return 0, w.omitLocked(owner, which)
	}
	if err := w.writeLocked(body); err != nil {
		w.lost = err
		a.omitted++
		return 0, err
	}
	a.used += size
	if (r.Kind == KindStart || r.Kind == KindOpen) && w.budget.accounts[r.Sandbox] == nil {
		w.budget.accounts[r.Sandbox] = new([shares]account)
	}
	return w.file.sequence, nil
}

// omitLocked counts a record that did not fit. The first is reported at once, so that a crash cannot
// hide the gap. Later ones are reported each time that the count has quadrupled, if the log has room.
func (w *Writer) omitLocked(owner string, which share) error {
	a := &w.budget.accounts[owner][which]
	a.spent = true
	a.omitted++
	if a.omitted < 4*a.reported || w.budget.room(&Record{}, w.file.size) <= minLine {
		return nil
	}
	return w.reportOmittedLocked(owner, which)
}

// closeAccountsLocked closes a sandbox's accounts. Omitted records that could not be reported become the run's.
func (w *Writer) closeAccountsLocked(sandbox string) {
	for which, a := range w.budget.accounts[sandbox] {
		w.budget.accounts[""][which].omitted += a.omitted - a.reported
	}
	delete(w.budget.accounts, sandbox)
}

// reportOmittedLocked writes a KindOmitted for the records of a share that none has counted yet.
func (w *Writer) reportOmittedLocked(owner string, which share) error {
	a := &w.budget.accounts[owner][which]
	if a.omitted == a.reported {
		return nil
	}
	err := w.writeOwnLocked(Record{Kind: KindOmitted, Sandbox: owner, Count: a.omitted - a.reported, Of: shareNames[which]})
	if err == nil {
		a.reported = a.omitted
	}
	return err
}

func (w *Writer) reportAllOmittedLocked(owner string) (err error) {
	for which := range shares {
		err = cmp.Or(err, w.reportOmittedLocked(owner, which))
	}
	return err
}

// writeOwnLocked writes one of the log's own records.
func (w *Writer) writeOwnLocked(r Record) error {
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
	// A failed sync breaks the log for good, since a retry would succeed without the records that were lost.
	if err := w.file.sync(w.path); err != nil {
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
			err = w.reportAllOmittedLocked(owner)
		}
	}
	if err == nil {
		err = w.writeOwnLocked(Record{Kind: KindEnd})
	}
	w.broken = errors.New("its run has ended")
	if w.timer != nil {
		w.timer.Stop()
	}
	syncErr := w.file.sync(w.path)
	closeErr := w.file.close()
	if err := cmp.Or(err, syncErr, closeErr); err != nil {
		return w.explain(err)
	}
	if w.lost != nil {
		return fmt.Errorf("records are missing, as for a time %w", w.explain(w.lost))
	}
	return nil
}
