package paddock

import (
	"context"
	"io"

	"paddock/internal/run/box"
)

// A Box is one container or virtual machine in a sandbox. It is safe for
// concurrent use, and no call holds up another.
type Box box.Box

// impl returns the same box, with the methods that are not part of the API.
func (b *Box) impl() *box.Box { return (*box.Box)(b) }

// Name is the box's name in its spec.
func (b *Box) Name() string { return b.impl().Name() }

// Logs returns the end of the main command's output. The bytes come from the
// box, so escape them before showing them.
func (b *Box) Logs(ctx context.Context) ([]byte, error) { return b.impl().Logs(ctx) }

// Connect joins in and out to a TCP port in the box, until the box's side
// closes. It goes through the guest, so it works without any network, and
// gives the box no way out.
func (b *Box) Connect(ctx context.Context, port uint16, in io.Reader, out io.Writer) error {
	return b.impl().Connect(ctx, port, in, out)
}

// Gaps returns the gaps that this box had met by the end of the sandbox's latest command. [Sandbox.Info] has them up to now.
func (b *Box) Gaps() []Gap { return b.impl().Gaps() }

// CheckProgram is for a file that a task gives its agent, before the agent starts. It returns
// [ErrInvalid] if content is an executable that this box cannot run and a plain container
// could, since the agent would fail for no fault of its own. The name is for the message.
func (b *Box) CheckProgram(name string, content []byte) error {
	return b.impl().CheckProgram(name, content)
}
