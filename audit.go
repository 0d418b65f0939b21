package paddock

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/docker/go-units"

	"paddock/internal/audit"
	"paddock/spec"
)

// An AuditHead says how far a run's audit log has come. Kept somewhere else, it
// shows later whether the log up to there was cut or rewritten.
type AuditHead struct {
	Path string `json:"path"`
	// Sequence and Head are the number and the hash of the latest record.
	Sequence uint64 `json:"sequence"`
	Head     string `json:"head"`
}

// Audit returns the head of the run's log, even after Close. It is zero until
// the run has started or refused a sandbox, as there is no log before that.
func (r *Run) Audit() AuditHead {
	r.log.mu.Lock()
	w := r.log.writer
	r.log.mu.Unlock()
	if w == nil {
		return AuditHead{}
	}
	sequence, head := w.Head()
	return AuditHead{w.Path(), sequence, head}
}

// settleAudit fills in the log's place and limit.
func (o *Options) settleAudit(stateDir string) (err error) {
	if text := os.Getenv("PADDOCK_AUDIT_LIMIT"); o.AuditLimit == 0 && text != "" {
		if o.AuditLimit, err = units.RAMInBytes(text); err != nil || o.AuditLimit < audit.MinLimit {
			return invalid("PADDOCK_AUDIT_LIMIT is %q; set it to a size of 1m or more, such as 16g", text)
		}
	} else if o.AuditLimit != 0 && o.AuditLimit < audit.MinLimit {
		return invalid("AuditLimit is %d; set it to %d bytes or more", o.AuditLimit, audit.MinLimit)
	}
	o.AuditDir, err = filepath.Abs(cmp.Or(o.AuditDir, audit.Dir(stateDir)))
	return err
}

// A runLog is an audit log that is made for its first record.
type runLog struct {
	mu     sync.Mutex
	writer *audit.Writer
	closed bool
}

func (r *Run) writer() (_ *audit.Writer, err error) {
	l := &r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrRemoved
	} else if l.writer == nil {
		begin := audit.Begin{Run: r.ID(), Paddock: cmp.Or(r.options.Version, "unknown"), User: strconv.Itoa(os.Getuid())}
		if who, err := user.Current(); err == nil {
			begin.User = who.Username
		}
		begin.Host, _ = os.Hostname()
		l.writer, err = audit.Create(r.options.AuditDir, begin, r.options.AuditLimit)
	}
	return l.writer, err
}

func (l *runLog) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed = true; l.writer == nil {
		return nil
	}
	return l.writer.Close()
}

// append returns the record's number, or zero if the log's limit left it out.
func (r *Run) append(record audit.Record) (sequence uint64, err error) {
	r.observe(&record)
	w, err := r.writer()
	if err == nil {
		sequence, err = w.Append(record)
	}
	if err != nil {
		return 0, &FaultError{Err: err}
	}
	return sequence, nil
}

// record writes to the run's audit log. After an error, which is a *FaultError,
// what the record is about must not go ahead.
func (r *Run) record(record audit.Record) error {
	_, err := r.append(record)
	return err
}

// recordRefusal records why a spec did not get as far as a sandbox.
func (r *Run) recordRefusal(s *spec.Spec, options OpenOptions, why error) {
	if isFault(why) {
		_ = r.record(audit.Record{Kind: audit.KindFault, Error: logged(why)})
	}
	_ = r.record(audit.Record{Kind: audit.KindRefused, Error: logged(why), Start: describeStart(s, options)})
}

// isFault leaves out the end of a sandbox that its owner removed.
func isFault(err error) bool {
	_, fault := errors.AsType[*FaultError](err)
	return fault && !errors.Is(err, ErrRemoved)
}

// logged is an error's text without the output that it quotes, which may hold secrets.
func logged(err error) string {
	if err == nil {
		return ""
	} else if failed, ok := errors.AsType[*startError](err); ok {
		return failed.plain
	}
	quoted := func(line string) bool { return strings.HasPrefix(line, "| ") } // by safe.Tail
	return strings.Join(slices.DeleteFunc(strings.Split(err.Error(), "\n"), quoted), "\n")
}
