package iso

import (
	"encoding/binary"
	"fmt"
	"maps"
	"strings"
	"testing"
)

// list reads the root folder as a kernel does.
func list(image []byte) map[string]string {
	extent := func(record []byte) []byte {
		start := binary.LittleEndian.Uint32(record[2:]) * Sector
		return image[start : start+binary.LittleEndian.Uint32(record[10:])]
	}
	files := map[string]string{}
	folder := extent(image[16*Sector+156:])
	for at := 0; at < len(folder); {
		record := folder[at:]
		if record[0] == 0 {
			at += Sector - at%Sector
			continue
		}
		if name, isFile := strings.CutSuffix(string(record[33:33+record[32]]), ".;1"); isFile {
			files[strings.ToLower(name)] = string(extent(record))
		}
		at += int(record[0])
	}
	return files
}

func TestEveryFileIsListed(t *testing.T) {
	for _, count := range []int{0, 1, 45, 500} {
		files, want := map[string][]byte{}, map[string]string{}
		for i := range count {
			name, content := fmt.Sprint("file", i), strings.Repeat(fmt.Sprint(i), 3*i)
			files[name], want[name] = []byte(content), content
		}
		image, _ := Make("TEST", files)
		if got := list(image); !maps.Equal(got, want) {
			t.Errorf("of %d files, the disc lists %d, or has the wrong content", count, len(got))
		}
	}
}
