package api

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"paddock"
	"paddock/spec"
)

func TestErrorOf(t *testing.T) {
	stopped := &paddock.UnavailableError{Code: paddock.CodeStopped, Reason: "any words", Logs: "last words"}
	missing := &fs.PathError{Op: "read", Path: "/a", Err: syscall.ENOENT}
	for name, test := range map[string]struct {
		err  error
		want Error
	}{
		"a box that ended":           {stopped, Error{Kind: KindUnavailable, Code: "stopped", Logs: "last words"}},
		"a box stopped from outside": {&paddock.FaultError{Err: stopped}, Error{Kind: KindFault, Stopped: true, Logs: "last words"}},
		"a box's file":               {missing, Error{Kind: KindFile, Errno: "ENOENT"}},
		"a file without an errno":    {&fs.PathError{Err: paddock.ErrNotRegular}, Error{Kind: KindFile, Errno: "EINVAL"}},
		"a large file":               {&fs.PathError{Err: paddock.ErrTooLarge}, Error{Kind: KindTooLarge}},
		"a file of the host":         {fmt.Errorf("saving: %w", missing), Error{Kind: KindFault}},
		"a timeout":                  {&paddock.TimeoutError{}, Error{Kind: KindTimeout}},
		"a spec":                     {&spec.Error{}, Error{Kind: KindSpec}},
		"a request":                  {paddock.ErrInvalid, Error{Kind: KindInvalid}},
		"a forbidden command":        {paddock.ErrForbidden, Error{Kind: KindForbidden}},
		"an unknown user":            {paddock.ErrUnknownUser, Error{Kind: KindUnknownUser}},
		"only the words of a stop":   {errors.New("the sandbox stopped: it ran out of memory"), Error{Kind: KindFault}},
	} {
		test.want.Message = test.err.Error()
		got := ErrorOf(test.err)
		if *got != test.want || got.Status() == 0 {
			t.Errorf("%s: got %#v with the status %d, want %#v", name, *got, got.Status(), test.want)
		}
	}
}
