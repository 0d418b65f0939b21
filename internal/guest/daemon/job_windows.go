package daemon

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/wire"
)

var (
	kernel32        = windows.NewLazySystemDLL("kernel32.dll")
	createJobObject = kernel32.NewProc("CreateJobObjectW")
	openJobObject   = kernel32.NewProc("OpenJobObjectW")
)

// A child is the job that holds a command's process and all that it starts.
// Until the job is released, its processes end with the guest, since the next guest could not find them.
type child struct{ job windows.Handle }

// jobName names a command's job, so that another guest can end the command of one that has stopped answering.
func jobName(mark uint32) *uint16 {
	return windows.StringToUTF16Ptr("paddock-command-" + strconv.FormatUint(uint64(mark), 10))
}

func newChild(mark uint32) (child, error) {
	job, err := createJob(mark)
	if err != nil {
		return child{}, err
	}
	c := child{job}
	if err := c.setLimits(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		c.release()
		return child{}, err
	}
	return c, nil
}

// createJob makes a job that is named after the mark, or one without a name if that name is taken.
func createJob(mark uint32) (windows.Handle, error) {
	job, _, err := createJobObject.Call(0, uintptr(unsafe.Pointer(jobName(mark))))
	if job != 0 && !errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		return windows.Handle(job), nil
	}
	if job != 0 {
		_ = windows.CloseHandle(windows.Handle(job))
	}
	return windows.CreateJobObject(nil, nil)
}

func (c *child) setLimits(flags uint32) error {
	limits := new(windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION)
	limits.BasicLimitInformation.LimitFlags = flags
	// The call takes the address as a number, so the value must stay where it is.
	var pinned runtime.Pinner
	pinned.Pin(limits)
	defer pinned.Unpin()
	_, err := windows.SetInformationJobObject(c.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(limits)), uint32(unsafe.Sizeof(*limits)))
	return err
}

// release lets what is left of the command live on. It may be repeated.
func (c *child) release() {
	if c.job != 0 {
		_ = c.setLimits(0)
		_ = windows.CloseHandle(c.job)
		c.job = 0
	}
}

// signal ends the command for the signals that ask for that. Windows has nothing like the others.
func (c *child) signal(s syscall.Signal) {
	if slices.Contains([]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL, syscall.SIGTERM}, s) {
		_ = windows.TerminateJobObject(c.job, 128+uint32(s))
	}
}

// terminate ends all of the job's processes, since Windows has no sessions by which to recognize a daemon.
func (c *child) terminate([]*os.File) ([]uint32, wire.Attachment) { return c.kill(), wire.Attachment{} }

// kill ends the job's processes, with no grace. It returns the ones that it could not end.
func (c *child) kill() []uint32 {
	deadline := time.Now().Add(killTimeout)
	for {
		c.signal(syscall.SIGKILL)
		alive := c.members()
		if len(alive) == 0 || time.Now().After(deadline) {
			return alive
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// members lists some of the job's living processes, if it has any.
func (c *child) members() (pids []uint32) {
	list := new(struct {
		assigned, listed uint32
		pids             [256]uintptr
	})
	var pinned runtime.Pinner
	pinned.Pin(list)
	defer pinned.Unpin()
	_ = windows.QueryInformationJobObject(c.job, windows.JobObjectBasicProcessIdList,
		uintptr(unsafe.Pointer(list)), uint32(unsafe.Sizeof(*list)), nil)
	for _, pid := range list.pids[:min(int(list.listed), len(list.pids))] {
		pids = append(pids, uint32(pid))
	}
	return pids
}

// sweep ends the processes of a command that another guest started. It goes by the mark alone, since no process can leave its job.
func sweep(r *wire.Request) []uint32 {
	const queryAndTerminate = 0x4 | 0x8
	job, _, _ := openJobObject.Call(queryAndTerminate, 0, uintptr(unsafe.Pointer(jobName(r.Command.Mark))))
	if job == 0 {
		return nil
	}
	c := child{windows.Handle(job)}
	defer func() { _ = windows.CloseHandle(c.job) }()
	return c.kill()
}
