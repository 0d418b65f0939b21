// Command subject is what the tests run in a Windows box.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	run(os.Args[1], os.Args[2:])
}

func run(action string, args []string) {
	switch action {
	case "args":
		os.Stdout.Write(must(json.Marshal(args)))
	case "env":
		os.Stdout.Write(must(json.Marshal(os.Environ())))
	case "pwd":
		fmt.Print(must(os.Getwd()))
	case "cat":
		must(io.Copy(os.Stdout, os.Stdin))
	case "exit":
		fmt.Print("out")
		fmt.Fprint(os.Stderr, "err")
		os.Exit(must(strconv.Atoi(args[0])))
	case "kill-parent":
		must(os.FindProcess(os.Getppid())).Kill()
		time.Sleep(time.Hour)
	case "lock": // opens a file that nobody else may have open
		must(syscall.CreateFile(must(syscall.UTF16PtrFromString(args[0])), syscall.GENERIC_WRITE, 0, nil, syscall.OPEN_EXISTING, 0, 0))
		fmt.Print("locked")
		must(io.Copy(io.Discard, os.Stdin))
	case "orphan": // ADDRESS COMMAND...: leaves a grandchild whose parent has exited, then goes on as COMMAND
		parent := exec.Command(must(os.Executable()), "parent", args[0])
		parent.Stderr = os.Stderr
		if err := parent.Run(); err != nil {
			panic(err)
		}
		fmt.Print("ready")
		if len(args) > 1 {
			run(args[1], args[2:])
		}
	case "parent":
		child := exec.Command(must(os.Executable()), "echo", args[0])
		child.Stderr = os.Stderr
		child.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
		connected := must(child.StdoutPipe())
		if err := child.Start(); err != nil {
			panic(err)
		}
		must(connected.Read(make([]byte, 1)))
	case "echo": // answers the test for as long as it lives and can print
		conn := must(net.Dial("tcp", args[0]))
		fmt.Print(".")
		b := make([]byte, 1)
		for {
			must(conn.Read(b))
			must(os.Stderr.Write(make([]byte, 1<<18)))
			must(conn.Write(b))
		}
	case "sleep":
		time.Sleep(time.Hour)
	}
}
