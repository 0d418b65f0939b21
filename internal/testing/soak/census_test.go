//go:build linux

package soak

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"paddock"
)

// A census finds what belongs to one run, and nothing of the tests beside it.
type census struct {
	run, stateDir string
	mountTable    string
	sandboxes     sync.Map // the ids of all that were ever begun

	// What there was before the run. "lab/run" hands its own children on.
	children    map[int]bool
	descriptors map[string]string
	goroutines  goleak.Option
}

func newCensus(stateDir string) *census {
	c := &census{
		stateDir:    stateDir,
		mountTable:  "/proc/self/mountinfo",
		children:    map[int]bool{},
		descriptors: descriptors(),
		goroutines:  goleak.IgnoreCurrent(),
	}
	for _, p := range allProcesses() {
		c.children[p.pid] = p.child
	}
	return c
}

func (c *census) own(id string) { c.sandboxes.Store(id, true) }

var anID = regexp.MustCompile(`\b[0-9a-f]{12}\b`)

// names reports whether text holds the id of one of the run's sandboxes.
func (c *census) names(text string) bool {
	return slices.ContainsFunc(anID.FindAllString(strings.ReplaceAll(text, "_", " "), -1), func(id string) bool {
		_, own := c.sandboxes.Load(id)
		return own
	})
}

// ofSandboxes lists, by kind, what should have gone with its sandbox.
func (c *census) ofSandboxes() map[string][]string {
	found := map[string][]string{
		"processes": c.processes(), "mounts": c.mounts(), "networks": networks(),
		"cgroups": walk("/sys/fs/cgroup", c.names), "state directories": walk(c.stateDir, c.names),
	}
	c.onEngine(found, "paddock.sandbox")
	return pruned(found)
}

// ofRun lists that, and what should have gone with the run.
func (c *census) ofRun() map[string][]string {
	found := c.ofSandboxes()
	found["state directories"] = walk(c.stateDir, func(name string) bool { return name == c.run })
	c.onEngine(found, "paddock.run")
	for fd, target := range descriptors() {
		if c.descriptors[fd] != target {
			found["descriptors"] = append(found["descriptors"], target)
		}
	}
	if err := goleak.Find(c.goroutines); err != nil {
		found["goroutines"] = strings.Split(err.Error(), "\n Goroutine ")
	}
	return pruned(found)
}

func pruned(found map[string][]string) map[string][]string {
	maps.DeleteFunc(found, func(_ string, things []string) bool { return len(things) == 0 })
	return found
}

func (c *census) onEngine(found map[string][]string, label string) {
	if !onDocker {
		return
	}
	for kind, list := range map[string]string{"processes": "ps --all", "networks": "network ls", "mounts": "volume ls"} {
		args := append(strings.Fields(list), "--quiet", "--filter=label=paddock.run="+c.run, "--filter=label="+label)
		out, err := exec.Command("docker", args...).Output()
		found[kind] = append(found[kind], strings.Fields(string(out))...)
		if err != nil {
			found[kind] = append(found[kind], "docker "+list+": "+err.Error())
		}
	}
}

type process struct {
	pid     int
	child   bool // of this one
	command string
}

func allProcesses() (all []process) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		status, _ := os.ReadFile(dir + "/status")
		command, _ := os.ReadFile(dir + "/cmdline")
		pid, _ := strconv.Atoi(filepath.Base(dir))
		all = append(all, process{
			pid:     pid,
			child:   strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())),
			command: strings.ReplaceAll(string(command), "\x00", " "),
		})
	}
	return all
}

// processes includes the children that have ended and were never waited for.
func (c *census) processes() (found []string) {
	for _, p := range allProcesses() {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.pid))
		if p.child && !c.children[p.pid] || c.names(p.command) || strings.HasPrefix(program, cache+"/") {
			found = append(found, fmt.Sprint(p.pid, " ", p.command))
		}
	}
	return found
}

func (c *census) mounts() (found []string) {
	table, _ := os.ReadFile(c.mountTable)
	for line := range strings.Lines(string(table)) {
		if c.names(line) || strings.Contains(line, c.stateDir) {
			found = append(found, line)
		}
	}
	return found
}

// networks finds the embedded backend's, by the sockets that are their switches' ports.
func networks() (found []string) {
	for name, target := range descriptors() {
		fd, _ := strconv.Atoi(name)
		if kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); kind == unix.SOCK_SEQPACKET {
			found = append(found, target)
		}
	}
	return found
}

func walk(root string, chosen func(name string) bool) (found []string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && chosen(entry.Name()) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// descriptors leaves out the two that Go's runtime opens when it first needs them.
func descriptors() map[string]string {
	open := map[string]string{}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + e.Name()); err == nil && !strings.HasPrefix(target, "anon_inode:[event") {
			open[e.Name()] = target
		}
	}
	return open
}

// kill ends a sandbox's first box as an operator might: its container, or the runsc that this process started for it.
func kill(sandbox *paddock.Sandbox) error {
	if onDocker {
		return exec.Command("docker", "kill", sandbox.Info().Boxes[0].Container).Run()
	}
	for _, p := range allProcesses() {
		if p.child && strings.Contains(p.command, " run ") && strings.HasSuffix(p.command, " "+sandbox.ID()+"-0 ") {
			return syscall.Kill(p.pid, syscall.SIGKILL)
		}
	}
	return errors.New("found no process to kill")
}
