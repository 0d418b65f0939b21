package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

func queueWith(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "service", "requests")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestARequestIsCompleteOnlyWithItsLastByte(t *testing.T) {
	const request = `{"a": {"b": "}\"}\\"}, "c": [{}, "{"]}`
	for size := range len(request) + 1 {
		want := &wire.Queue{Incomplete: true}
		if size == len(request) {
			want = &wire.Queue{Complete: []string{"r.json"}}
		}
		got, err := readQueue(queueWith(t, map[string]string{"r.json": request[:size]}), new(wire.Queue))
		if err != nil || !got.Equal(want) {
			t.Errorf("%s: got %+v, %v", request[:size], got, err)
		}
	}
}

func TestOnlyRegularJSONFilesAreRequests(t *testing.T) {
	dir := queueWith(t, map[string]string{"b.json": "{}\n", "a.json": "{}", "other": "{}"})
	err := errors.Join(os.Mkdir(dir+"/d.json", 0o700), os.Symlink("a.json", dir+"/l.json"), unix.Mkfifo(dir+"/p.json", 0o600))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := readQueue(dir, new(wire.Queue)); err != nil || !got.Equal(&wire.Queue{Complete: []string{"a.json", "b.json"}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestACrowdedQueueIsIncomplete(t *testing.T) {
	files := map[string]string{}
	for i := range wire.MaxQueue + 1 {
		files[fmt.Sprint(i, ".json")] = "{}"
	}
	got, err := readQueue(queueWith(t, files), new(wire.Queue))
	if err != nil || !got.Incomplete || len(got.Complete) != wire.MaxQueue {
		t.Errorf("got %+v, %v", got, err)
	}
}

// An actingNotifier changes something just before its first wait, when the guest has already looked.
type actingNotifier struct {
	notifier
	act func()
}

func (n actingNotifier) wait(deadline time.Time) {
	n.act()
	n.notifier.wait(deadline)
}

func TestEachNotifierEndsTheWaitAtAChange(t *testing.T) {
	notifiers := map[string]func(dir string) notifier{
		"best":  notifyOfChange,
		"timed": func(string) notifier { return timedNotifier{} },
		"inotify": func(dir string) notifier {
			if n, err := newInotifier(dir); err == nil {
				return n
			}
			return timedNotifier{}
		},
	}
	known := &wire.Queue{Complete: []string{"old.json"}, Incomplete: true}
	changes := map[string]struct {
		act  func(dir string) error
		want *wire.Queue // nil if the folder is gone
	}{
		"finished": {
			func(dir string) error { return os.WriteFile(dir+"/new.json", []byte("{}"), 0) },
			&wire.Queue{Complete: []string{"new.json", "old.json"}},
		},
		"answered":     {func(dir string) error { return os.Remove(dir + "/old.json") }, &wire.Queue{Incomplete: true}},
		"moved":        {func(dir string) error { return os.Rename(dir, dir+"2") }, nil},
		"parent moved": {func(dir string) error { return os.Rename(filepath.Dir(dir), filepath.Dir(dir)+"2") }, nil},
		"removed":      {os.RemoveAll, nil},
	}
	for kind, notify := range notifiers {
		for name, change := range changes {
			t.Run(kind+"/"+name, func(t *testing.T) {
				dir := queueWith(t, map[string]string{"old.json": "{}", "new.json": ""})
				act := sync.OnceFunc(func() {
					if err := change.act(dir); err != nil {
						t.Error(err)
					}
				})
				deadline := time.Now().Add(time.Minute)
				got, err := awaitQueueChange(dir, known, deadline, func(dir string) notifier { return actingNotifier{notify(dir), act} })
				if time.Now().After(deadline) {
					t.Error("the change did not end the wait")
				}
				if change.want == nil && !errors.Is(err, fs.ErrNotExist) || change.want != nil && (err != nil || !got.Equal(change.want)) {
					t.Errorf("got %+v, %v", got, err)
				}
			})
		}
	}
}
