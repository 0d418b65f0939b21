package audit

import "paddock/backend"

// The bounds of a log's size, in bytes.
const (
	defaultLimit = 4 << 30
	MinLimit     = 1 << 20
)

// The sizes of lines.
const (
	maxLine     = 1 << 20
	maxActivity = 64 << 10 // the longest that a box can cause
	minLine     = 1 << 10  // the least that a line is shortened to
	maxClose    = 2 << 10  // the longest KindClose in a log that is full
	// closingRoom is set aside for each open sandbox's close and last counts, and for the run's.
	closingRoom = 4 << 10
)

// A share is a part of a log that one sandbox has for one sort of record, so
// that a flood of one sort hides neither another sort nor another sandbox.
type share int

const (
	commands share = iota
	connections
	lookups
	denials
	faults
	others // no box can cause many of these, so only the log's limit bounds them
	shares // the number of shares
)

var shareNames = [shares]string{"commands", "connections", "lookups", "denials", "faults", "others"}

// shareDivisor says how large a share is: the log's free room divided by this number.
const shareDivisor = 64

func shareOf(r *Record) share {
	switch r.Kind {
	case KindExec, KindExit, KindProbe, KindTransfer, KindFile, KindPort, KindSnapshot, KindTool:
		return commands
	case KindNetwork:
		switch e := r.Network; {
		case e == nil, e.Kind == backend.EventRules:
			return commands // the evaluation's doing, which no traffic should hide
		case e.Verdict == backend.Denied, e.Kind == backend.EventSkipped:
			return denials
		case e.Kind == backend.EventLookup:
			return lookups
		}
		return connections
	case KindFault:
		return faults
	}
	return others
}

// isCompletion reports whether r ends a command or a transfer whose start is on record.
func (r *Record) isCompletion() bool {
	return r.Exit != nil && r.Exit.Exec != 0 || r.File != nil && r.File.Transfer != 0
}

// An account is one sandbox's use of one share.
type account struct {
	used  int64
	spent bool // a record did not fit, so no later one will
	// omitted counts the records left out, and reported those of them that a KindOmitted has counted.
	omitted, reported int64
}

// A budget divides a log's limit.
type budget struct {
	limit int64
	// accounts are by sandbox, from its first record to its close. The run's own is "".
	accounts map[string]*[shares]account
}

// owner returns the key of the accounts that a sandbox's records are charged to. If it has none, they are the run's.
func (b *budget) owner(sandbox string) string {
	if b.accounts[sandbox] == nil {
		return ""
	}
	return sandbox
}

// room is how many bytes r may take in a log of this size.
func (b *budget) room(r *Record, size int64) int64 {
	free := b.limit - size - int64(len(b.accounts))*closingRoom
	which := shareOf(r)
	a := &b.accounts[b.owner(r.Sandbox)][which]
	switch {
	case r.Kind == KindClose && b.owner(r.Sandbox) != "":
		return max(free, maxClose)
	case r.Kind == KindStart, r.Kind == KindRefused, r.isCompletion():
		return free - b.limit/8
	case which == others:
		return free
	case a.spent:
		return 0
	case which == faults:
		return free/shareDivisor - a.used
	}
	return (free-b.limit/4)/shareDivisor - a.used
}

// lineSize is what to shorten r's line to. As a share runs out its lines get
// shorter, so that it takes many records to spend it, and not a few long ones.
func lineSize(r *Record, room int64) int {
	switch {
	case r.isCompletion():
		return minLine
	case shareOf(r) == others:
		return int(min(max(room, minLine), maxLine))
	}
	return int(min(max(room/16, minLine), maxActivity))
}
