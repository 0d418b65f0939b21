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
	maxActivity = 64 << 10 // of one that a box can cause
	minLine     = 1 << 10  // the least that a line is shortened to
	maxClose    = 2 << 10  // in a log that is full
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
	shares
)

var shareNames = [shares]string{"commands", "connections", "lookups", "denials", "faults", "others"}

// parts is into how many the free room is divided to give one share.
const parts = 64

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

// concludes reports whether r says how something ended whose start is on record.
func (r *Record) concludes() bool {
	return r.Exit != nil && r.Exit.Exec != 0 || r.File != nil && r.File.Transfer != 0
}

// An account is what a sandbox has done with a share.
type account struct {
	used  int64
	spent bool // a record did not fit, so no later one will
	// omitted counts the records left out, and told those of them that the log has counted.
	omitted, told int64
}

// A budget divides a log's limit.
type budget struct {
	limit int64
	// accounts are by sandbox, from its first record to its close. The run's own is "".
	accounts map[string]*[shares]account
}

// owner returns whose accounts a record about a sandbox goes on.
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
	case r.Kind == KindStart, r.Kind == KindRefused, r.concludes():
		return free - b.limit/8
	case which == others:
		return free
	case a.spent:
		return 0
	case which == faults:
		return free/parts - a.used
	}
	return (free-b.limit/4)/parts - a.used
}

// lineSize is what to shorten r's line to. As a share runs out its lines get
// shorter, so that it takes many records to spend it, and not a few long ones.
func lineSize(r *Record, room int64) int {
	switch {
	case r.concludes():
		return minLine
	case shareOf(r) == others:
		return int(min(max(room, minLine), maxLine))
	}
	return int(min(max(room/16, minLine), maxActivity))
}
