package editor

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"

	"paddock/internal/guest/pyjson"
)

const (
	// historyPrefix, followed by a user's id, is the folder of that user's history.
	historyPrefix = "/tmp/inspect-editor-"
	// maxEntries is how many edits of each file can be undone.
	maxEntries = 10
	// wasAbsent is the entry for a file that an edit created. Any other entry is a file's earlier text.
	wasAbsent = -1
	// maxHistorySize is the largest history that is read.
	maxHistorySize = 16 << 20
)

// A history is the file in which Inspect's editor keeps one user's edits.
type history struct {
	file string
	// files has a list of entries for each path, the oldest first.
	files pyjson.Object
}

// loadHistory reads this user's history, if Inspect's program would accept it as it is.
func loadHistory() (*history, bool) {
	user := os.Geteuid()
	dir := historyPrefix + strconv.Itoa(user)
	if !isSafeParent("/") || !isSafeParent(path.Dir(dir)) {
		return nil, false
	}
	_ = os.Mkdir(dir, 0o700)
	var folder syscall.Stat_t
	if syscall.Lstat(dir, &folder) != nil || folder.Mode != syscall.S_IFDIR|0o700 || int(folder.Uid) != user {
		return nil, false
	}
	h := &history{file: dir + "/history.json"}
	text, stat, err := readRegular(h.file, maxHistorySize)
	if err != nil {
		return h, errors.Is(err, syscall.ENOENT)
	}
	if stat.Mode != syscall.S_IFREG|0o600 || stat.Nlink != 1 || int(stat.Uid) != user {
		return nil, false
	}
	value, _ := pyjson.Parse(text)
	var ok bool
	h.files, ok = value.(pyjson.Object)
	return h, ok && !slices.ContainsFunc(h.files, isMalformed)
}

// isSafeParent reports whether dir is a folder in which no user but this one and root can replace this user's files.
func isSafeParent(dir string) bool {
	var stat syscall.Stat_t
	if syscall.Lstat(dir, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		return false
	}
	trustedOwner := stat.Uid == 0 || int(stat.Uid) == os.Geteuid()
	return trustedOwner && (stat.Mode&0o022 == 0 || stat.Mode&syscall.S_ISVTX != 0)
}

// isMalformed reports whether Inspect's program would not have written this part of a history.
func isMalformed(file pyjson.Member) bool {
	entries, _ := file.Value.([]any)
	if len(entries) == 0 || len(entries) > maxEntries || !path.IsAbs(file.Name) || path.Clean(file.Name) != file.Name {
		return true
	}
	return slices.ContainsFunc(entries, func(entry any) bool {
		_, isText := entry.(string)
		return !isText && entry != wasAbsent
	})
}

func (h *history) push(name string, entry any) {
	i := h.files.Index(name)
	if i < 0 {
		h.files = append(h.files, pyjson.Member{Name: name, Value: []any{entry}})
		return
	}
	entries := append(h.files[i].Value.([]any), entry)
	h.files[i].Value = entries[max(0, len(entries)-maxEntries):]
}

// pop removes and returns the latest entry for a file, or nil.
func (h *history) pop(name string) any {
	i := h.files.Index(name)
	if i < 0 {
		return nil
	}
	entries := h.files[i].Value.([]any)
	last := len(entries) - 1
	h.files[i].Value = entries[:last]
	if last == 0 {
		h.files = slices.Delete(h.files, i, i+1)
	}
	return entries[last]
}

// save replaces the history's file. If that fails it drops the history, as Inspect's program does.
func (h *history) save() {
	if h.write() != nil {
		_ = os.Remove(h.file)
	}
}

func (h *history) write() error {
	temporary, err := os.CreateTemp(path.Dir(h.file), ".history.json.")
	if err != nil {
		return err
	}
	_, err = temporary.Write(pyjson.Append(nil, h.files))
	err = errors.Join(err, temporary.Close())
	if err == nil {
		err = os.Rename(temporary.Name(), h.file)
	}
	if err != nil {
		_ = os.Remove(temporary.Name())
	}
	return err
}
