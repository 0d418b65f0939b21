//go:build linux

package embedded

import (
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"paddock"
	"paddock/internal/testing/tier"
)

// The tests here are for the patches that make gVisor start processes faster. They count work, and never time it.

// mapper is Python that defines mmap, and a file of two pages to map.
const mapper = `
import ctypes, os, signal, tempfile
from mmap import MAP_ANONYMOUS, MAP_DENYWRITE, MAP_PRIVATE, PAGESIZE, PROT_READ, PROT_WRITE
MAP_FIXED = 0x10
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_long
def mmap(address, pages, prot, flags, fd=-1, offset=0):
    numbers = map(ctypes.c_long, (address, pages * PAGESIZE, prot, flags | MAP_PRIVATE | MAP_FIXED, fd, offset))
    assert libc.mmap(*numbers) == address
    return address
file = tempfile.TemporaryFile(buffering=0)
file.write(b"x" * 2 * PAGESIZE)
`

func TestOnlyFrequentSystemCallsArePatched(t *testing.T) {
	tier.Declare(t, tier.Quick)
	sameForAnyUser(t)
	if runtime.GOARCH != "amd64" {
		tier.NotApplicable(t, "gVisor patches system calls only on amd64")
	}
	t.Parallel()
	s := open(t, testImage(t), nil)
	want(t, "tables of patches in a busy program", sh(t, s, python(`
import os
for _ in range(1000):
    os.getppid()
print(open("/proc/self/maps").read().count("[usertrap]"))`)), "1")
	want(t, "tables of patches in a short program", sh(t, s, "cat /proc/self/maps | grep -o usertrap | wc -l"), "0")
}

func TestAWriteLeavesTheMappingBesideItReadOnly(t *testing.T) {
	tier.Declare(t, tier.Quick)
	sameForAnyUser(t)
	t.Parallel()
	want(t, "the writes to data and to constants", sh(t, open(t, testImage(t), nil), python(mapper+`
if os.fork() == 0:
    constants = mmap(0x100000, 1, PROT_READ, 0, file.fileno())
    data = mmap(constants + PAGESIZE, 1, PROT_READ | PROT_WRITE, 0, file.fileno(), PAGESIZE)
    ctypes.string_at(constants, 1)
    ctypes.memset(data, 0, 1)
    print("written", flush=True)
    ctypes.memset(constants, 0, 1)
    os._exit(0)
print(os.wait()[1] & 0x7f == signal.SIGSEGV)`)), "written\nTrue")
}

func TestProgramsAreMappedBeforeTheirFirstUse(t *testing.T) {
	tier.Declare(t, tier.Quick)
	sameForAnyUser(t)
	t.Parallel()
	s := open(t, testImage(t), nil)
	const resident = mapper + `
def resident(pid, start):
    mapping = open(f"/proc/{pid}/smaps").read().split(start, 1)[1]
    return int(mapping.split("Rss:", 1)[1].split()[0]) > 0
`
	want(t, "a library's segment, and another mapping", sh(t, s, python(resident+`
for address, flags in (0x100000, MAP_DENYWRITE), (0x200000, 0):
    mmap(address, 1, PROT_READ, flags, file.fileno())
    print(resident("self", f"{address:08x}-"))`)), "True\nFalse")
	want(t, "the code of a program that has not run yet", sh(t, s, python(resident+`
if (child := os.fork()) == 0:
    libc.ptrace(0, 0, 0, 0)
    os.execv("/usr/bin/true", ["true"])
os.wait()
code = next(line for line in open(f"/proc/{child}/maps") if "r-xp" in line and "/usr/" in line)
print(resident(child, code))
os.kill(child, signal.SIGKILL)`)), "True")
}

// withDescendants adds to a set of process ids all the processes below them.
func withDescendants(pids map[string]bool) map[string]bool {
	children := map[string][]string{}
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		status, _ := os.ReadFile(file)
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		parent, _, _ := strings.Cut(rest, "\n")
		children[parent] = append(children[parent], strings.Split(file, "/")[2])
	}
	for queue := slices.Collect(maps.Keys(pids)); len(queue) > 0; queue = queue[1:] {
		pids[queue[0]] = true
		queue = append(queue, children[queue[0]]...)
	}
	return pids
}

// hostMappings returns the permissions of each copy of the memory at an address, such as "00100000",
// that the sandbox's processes on the host have mapped. Each copy has its own offset in gVisor's memory file.
func hostMappings(s *paddock.Sandbox, address string) string {
	roots := map[string]bool{}
	for pid := range hostProcesses(s) {
		roots[strconv.Itoa(pid)] = true
	}
	byOffset := map[string]string{}
	for pid := range withDescendants(roots) {
		mappings, _ := os.ReadFile("/proc/" + pid + "/maps")
		for line := range strings.Lines(string(mappings)) {
			if strings.HasPrefix(line, address+"-") {
				fields := strings.Fields(line)
				byOffset[fields[2]] = fields[1][:3]
			}
		}
	}
	return strings.Join(slices.Sorted(maps.Values(byOffset)), " ")
}

// daemon returns a command that runs Python code, and leaves behind each process that reaches the code's end.
func daemon(code string) string {
	return python(mapper + `
def written(address, pages):
    ctypes.memset(mmap(address, pages, PROT_READ | PROT_WRITE, MAP_ANONYMOUS), 1, pages * PAGESIZE)
finished, working = os.pipe()
if os.fork():
    os.close(working)
    os.read(finished, 1)
    os._exit(0)
` + code + `
for fd in 1, 2, working:
    os.close(fd)
signal.pause()`)
}

func TestForkAndMprotectLeaveMemoryMapped(t *testing.T) {
	tier.Declare(t, tier.Quick)
	if rootless() {
		tier.NotApplicable(t, "only root can read the mappings of gVisor's processes")
	}
	t.Parallel()
	s := open(t, testImage(t), nil)

	sh(t, s, daemon(`
written(0x100000, 1)
written(0x10000000, 256)
os.fork()`))
	want(t, "a small range in a parent and its child", hostMappings(s, "00100000"), "rw- rw-")
	want(t, "a large range, which they share until its next use", hostMappings(s, "10000000"), "")

	sh(t, s, daemon(`
import threading
threading.Thread(target=signal.pause).start()
written(0x200000, 1)
os.fork()`))
	want(t, "a small range that another thread could write during the fork", hostMappings(s, "00200000"), "")

	sh(t, s, daemon(`
written(0x300000, 1)
libc.mprotect(ctypes.c_long(0x300000), ctypes.c_long(PAGESIZE), PROT_READ)`))
	want(t, "a range that was made read-only", hostMappings(s, "00300000"), "r--")
}
