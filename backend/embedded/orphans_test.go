//go:build linux

package embedded

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"paddock/backend"
	"paddock/internal/testing/tier"
)

// The moment in which gVisor outlives runsc cannot be hit at will, so shells stand in for it.
func TestASweepEndsOrphansOfItsRunOnly(t *testing.T) {
	tier.Declare(t, tier.Quick)
	dir := t.TempDir()
	// start returns a function that lets the process exit, and says how it ended.
	start := func(name, run string) func() string {
		cmd := exec.Command("sh", "-c", "echo; read line", "--panic-log="+filepath.Join(run, "sandbox", "box", panicLog))
		cmd.Args[0] = name
		input, err := cmd.StdinPipe()
		must(t, err)
		output, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		_, err = output.Read(make([]byte, 1))
		must(t, err)
		return func() string {
			input.Close()
			_ = cmd.Wait()
			return cmd.ProcessState.String()
		}
	}
	ours := start("runsc-sandbox", dir)
	others := start("runsc-sandbox", dir+"2")
	reader := start("grep", dir)
	must(t, syscall.Mkdir(filepath.Join(dir, "sandbox"), 0o700))
	must(t, newBackend().Attach(backend.Owner{Dir: dir}).Sweep(t.Context()))
	want(t, "its own", ours(), "signal: killed")
	want(t, "another run's", others(), "exit status 1")
	want(t, "another program", reader(), "exit status 1")
}
