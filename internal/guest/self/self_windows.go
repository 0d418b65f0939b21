package self

import "os"

// Prepare does nothing on Windows.
func Prepare() {}

// SurviveSignals does nothing, since Windows has no signals to catch.
func SurviveSignals() {}

// ReserveThreads does nothing, since a Windows box has no process limit.
func ReserveThreads(int) {}

// Path returns the path of this program.
func Path() string {
	path, _ := os.Executable()
	return path
}
