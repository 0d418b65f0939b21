package fault

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"paddock/spec"
)

func TestKindOf(t *testing.T) {
	stopped := Stopped("it ran out of memory")
	missing := &fs.PathError{Op: "read", Path: "a", Err: syscall.ENOENT}
	for name, c := range map[string]struct {
		err  error
		want Kind
	}{
		"nil":                       {nil, KindUnknown},
		"cancelled":                 {context.Canceled, KindUnknown},
		"stopped":                   {stopped, KindUnavailable},
		"the text of a stop":        {errors.New(stopped.Error()), KindUnknown},
		"stopped from outside":      {Errorf("from outside: %w", stopped), KindFault},
		"a fault joined to another": {errors.Join(Invalidf("bad"), Errorf("lost")), KindFault},
		"the text of a fault":       {&fs.PathError{Err: errors.New(Errorf("lost").Error())}, KindFile},
		"a box's file":              {missing, KindFile},
		"a host's file":             {fmt.Errorf("saving: %w", missing), KindUnknown},
		"a large file":              {&fs.PathError{Err: ErrTooLarge}, KindTooLarge},
		"invalid":                   {Invalidf("%v", stopped), KindInvalid},
		"forbidden":                 {ErrForbidden, KindForbidden},
		"unknown user":              {ErrUnknownUser, KindUnknownUser},
		"spec":                      {new(spec.Error), KindSpec},
		"timeout":                   {new(TimeoutError), KindTimeout},
	} {
		if got := KindOf(c.err); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWrap(t *testing.T) {
	if err := Wrap(t.Context(), Stopped("early")); !Is(err) {
		t.Errorf("a box that stops during a start gives %v", err)
	}
	if err := Wrap(t.Context(), new(spec.Error)); KindOf(err) != KindSpec {
		t.Errorf("a bad spec gives %v", err)
	}
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(&Error{Err: ErrRemoved})
	if err := Wrap(ctx, errors.New("interrupted")); !Is(err) || IsFailure(err) {
		t.Errorf("a removal gives %v", err)
	}
	if err := Wrap(ctx, nil); err != nil {
		t.Errorf("a success gives %v", err)
	}
}
