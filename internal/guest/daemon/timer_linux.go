package daemon

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// countResumes counts each SIGCONT in resumes.
func countResumes() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, unix.SIGCONT)
	go func() {
		for range resumed {
			resumes.Add(1)
		}
	}()
}
