// Package wire is the protocol between the host and the guest in a box.
//
// The host sends requests and the guest answers each one; the guest never
// speaks first. Every request is safe to repeat, so the host recovers from a
// lost reply by asking again. Requests travel as frames on a stream, many at a
// time, or one by one in sealed exchanges.
//
// Host and guest are always built together, so the format carries a version
// only to fail clearly.
package wire

import (
	"time"

	"paddock/internal/guest/passwd"
)

const (
	// Version is reported by OpHello.
	Version = 1
	// MaxChunk bounds the bytes of one file or stream in one message.
	MaxChunk = 1 << 20
	// MaxBulk replaces MaxChunk in requests to a box for which each request is slow.
	MaxBulk = 16 << 20
	// MaxRequest bounds a request. It leaves room for MaxBulk and for more arguments than Linux accepts.
	MaxRequest = MaxBulk + 7<<20
	// MaxReply bounds what the host reads from a guest at once.
	MaxReply = 2*MaxChunk + 256<<10
	// MaxList bounds the lists in a reply.
	MaxList = 1 << 14
	// KillGrace is the time between TERM and KILL when a command is ended.
	KillGrace = 2 * time.Second
	// MaxFrozenTime is the most that a command's timeout is extended for time in which its box did not run.
	MaxFrozenTime = 90 * time.Second
	// MinBatch is the smallest Command.Batch.
	MinBatch = 64 << 10
	// MaxBatch is the largest Command.Batch.
	MaxBatch = MaxChunk / 2
	// EntrypointName is the name of a link to the guest program that runs its subcommand "entrypoint".
	// Docker's init shows its arguments to "pkill -f", so they must contain no common word.
	EntrypointName = ".pdck"
)

// An Op names a request. Its comment lists the fields that it reads.
type Op uint8

const (
	// OpHello returns the protocol Version in Code, the guest's process id in
	// PIDs, and its User.
	OpHello Op = iota + 1
	// OpRelease only carries Release.
	OpRelease
	// OpLookup resolves the user Path with the extra Groups.
	OpLookup
	// OpSettle waits up to Wait for the box's other processes to fall asleep.
	OpSettle

	// OpStart runs Command as ID unless ID has been seen, gives it Data and EOF
	// as input, and answers like OpPoll.
	OpStart
	// OpPoll waits up to Wait for ID to end or, if it streams, to print. It
	// acknowledges the output before Offsets and returns what follows.
	OpPoll
	// OpInput gives ID the Data at Offset, then EOF. The reply's Done says that
	// it was taken; otherwise Wait passed first.
	OpInput
	// OpSignal sends ID the signal Size. Offset counts signals from 1, so that
	// a repeat is ignored.
	OpSignal
	// OpResize sets the terminal of ID to Command.Rows by Command.Cols.
	OpResize
	// OpStop ends what ID started, other than daemons, and answers like OpPoll.
	OpStop
	// OpSweep ends the processes that carry Command.Mark, PIDs, and their descendants.
	// Given an Attachment, it spares the daemons among them.
	OpSweep

	// OpRead returns up to a chunk of the file ID at Offset. The reply's Done marks the file's end, and its Code
	// is the file's size when it was opened. The first request opens Path, and refuses a file larger than Size.
	OpRead
	// OpWrite puts Data in the file ID at Offset, and closes it after EOF.
	// The first request creates or empties Path. One that arrives before its turn waits.
	OpWrite
	// OpWatch waits up to Wait for the Queue in the folder Path to differ from the one in Data, and returns it in Output[0].
	OpWatch
)

// A Request goes from host to guest.
type Request struct {
	backing
	Op Op
	// ID names a command or an open file. A guest's ids count up from 1, and
	// each is released in the end.
	ID uint64
	// Release lists ids that the host is finished with. The guest frees them
	// and refuses them from then on, so a late duplicate cannot run.
	Release []uint64
	Wait    time.Duration
	Command Command
	Path    string
	Groups  []string
	PIDs    []uint32
	// Attachment is that of the command whose processes OpSweep ends.
	Attachment Attachment
	Offset     int64
	Offsets    [2]int64 // of standard output and standard error
	Size       int64
	EOF        bool
	// RootOnly makes OpRead accept only a file of root's, reached through no link.
	RootOnly bool
	Data     []byte
}

// A Command is a process for the guest to start as its own user.
type Command struct {
	Args, Env []string
	Dir       string
	// Self runs the guest's own program with Args.
	Self    bool
	Timeout time.Duration
	// Mark is unique in the box, and is inherited by all that the command starts.
	Mark uint32
	// Keep is how much of each stream's tail to hold until the command ends.
	// Zero streams the output instead, pausing the command when the host lags.
	Keep int64
	// Batch, if not zero, holds streamed output back until one stream has that many bytes or the command ends.
	Batch int64
	// OOMBias is added to the command's oom_score_adj.
	OOMBias int64
	// Rows and Cols, if not zero, ask for a terminal.
	Rows, Cols uint16
}

// An Attachment is what ties a process to a command. A process that the command started is
// a daemon if it has left the Session and holds none of the Outputs.
type Attachment struct {
	Session uint32
	// Outputs are the command's pipes or terminal, as /proc/PID/fd names them.
	Outputs [2]string
}

// A Reply goes from guest to host. Nothing in it can be trusted.
type Reply struct {
	backing
	// Errno is the code of an error, such as ENOENT. Message is its detail, and is only for people to read.
	Errno, Message string
	// Done says that the command has ended and this is the last of its output.
	Done     bool
	Code     int64
	TimedOut bool
	// PIDs lists processes that should have been ended but were out of reach.
	PIDs []uint32
	// Attachment is set for a command that was stopped.
	Attachment Attachment
	// Tasks counts the guest's threads. InitTasks is set in the replies to OpHello and OpSettle if the box's
	// first process is the guest program, and counts that process's threads other than its first.
	Tasks, InitTasks uint32
	// Offsets are where Output starts in each stream. A file's bytes are Output[0].
	Offsets [2]int64
	Output  [2][]byte
	User    passwd.User
}

func (r *Request) fields(c *codec) {
	integer(c, &r.Op)
	integer(c, &r.ID)
	list(c, &r.Release, integer)
	integer(c, &r.Wait)
	r.Command.fields(c)
	text(c, &r.Path)
	list(c, &r.Groups, text)
	list(c, &r.PIDs, integer)
	r.Attachment.fields(c)
	integer(c, &r.Offset)
	integer(c, &r.Offsets[0])
	integer(c, &r.Offsets[1])
	integer(c, &r.Size)
	boolean(c, &r.EOF)
	boolean(c, &r.RootOnly)
	blob(c, &r.Data)
}

func (m *Command) fields(c *codec) {
	list(c, &m.Args, text)
	list(c, &m.Env, text)
	text(c, &m.Dir)
	boolean(c, &m.Self)
	integer(c, &m.Timeout)
	integer(c, &m.Mark)
	integer(c, &m.Keep)
	integer(c, &m.Batch)
	integer(c, &m.OOMBias)
	integer(c, &m.Rows)
	integer(c, &m.Cols)
}

func (a *Attachment) fields(c *codec) {
	integer(c, &a.Session)
	text(c, &a.Outputs[0])
	text(c, &a.Outputs[1])
}

func (r *Reply) fields(c *codec) {
	c.maxList = MaxList
	text(c, &r.Errno)
	text(c, &r.Message)
	boolean(c, &r.Done)
	integer(c, &r.Code)
	boolean(c, &r.TimedOut)
	list(c, &r.PIDs, integer)
	r.Attachment.fields(c)
	integer(c, &r.Tasks)
	integer(c, &r.InitTasks)
	integer(c, &r.User.UID)
	integer(c, &r.User.GID)
	list(c, &r.User.Groups, integer)
	text(c, &r.User.Home)
	integer(c, &r.Offsets[0])
	integer(c, &r.Offsets[1])
	blob(c, &r.Output[1])
	blob(c, &r.Output[0])
}
