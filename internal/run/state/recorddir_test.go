package state

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"
	"time"
)

func TestRecordsAreListedOnlyWhenWhole(t *testing.T) {
	// The name would mean something else in a pattern.
	dir := RecordDir(t.TempDir()).Subdir("state[1]")
	if names, err := dir.Records(); names != nil || err != nil {
		t.Errorf("before the directory exists: got %q, %v", names, err)
	}
	if err := dir.Write("early", nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a write before the directory exists: got %v", err)
	}
	err := errors.Join(
		dir.Subdir("box"+unfinishedSuffix).Create(),
		dir.WriteJSON("kept.json", 1),
		dir.WriteJSON("kept.json", 2),
		dir.Write("removed", nil),
		os.WriteFile(dir.Path("interrupted.0123456789ab"+unfinishedSuffix), nil, 0o600),
	)
	if err != nil {
		t.Fatal(err)
	}
	dir.Remove("removed")

	if names, err := dir.Records(); !slices.Equal(names, []string{"kept.json"}) || err != nil {
		t.Errorf("got the records %q, %v", names, err)
	}
	if names, err := dir.Subdirs(); !slices.Equal(names, []string{"box" + unfinishedSuffix}) || err != nil {
		t.Errorf("got the subdirectories %q, %v", names, err)
	}
	var value int
	if err := dir.ReadJSON("kept.json", &value); value != 2 || err != nil {
		t.Errorf("read %d, %v", value, err)
	}
}

func TestTouchResetsARecordsAge(t *testing.T) {
	const day = 24 * time.Hour
	dir := RecordDir(t.TempDir())
	if err := dir.Write("record", []byte("text")); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(dir.Path("record"), time.Time{}, time.Now().Add(-2*day)); err != nil {
		t.Fatal(err)
	}
	if data, age, err := dir.Read("record"); string(data) != "text" || age < day || err != nil {
		t.Errorf("at first: got %q, %v, %v", data, age, err)
	}
	dir.Touch("record")
	if _, age, err := dir.Read("record"); age > day || err != nil {
		t.Errorf("after a touch: got %v, %v", age, err)
	}
}
