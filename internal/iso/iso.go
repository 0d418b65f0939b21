// Package iso makes a CD image of a few files, and says where each begins, so
// that a guest can read one without mounting the disc.
package iso

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// Sector is the unit of a disc. Every file starts on one.
	Sector = 2048
	// LabelAt is where the label is, padded with spaces to 32 bytes.
	LabelAt = descriptor*Sector + 40
)

// The sectors before the files.
const (
	descriptor = 16 + iota
	terminator
	littlePaths
	bigPaths
	root
	firstFile
)

// spare sectors at the end let a kernel read ahead of the last file.
const spare = 150

// Make returns an ISO 9660 image, and the offset of each file in it. Linux shows
// the names in lower case. The folder must fit one sector, which holds 30 files.
func Make(label string, files map[string][]byte) (image []byte, offsets map[string]int) {
	self := record("\x00", root, Sector, true)
	folder, next := slices.Concat(self, record("\x01", root, Sector, true)), firstFile
	offsets = map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		offsets[name] = next * Sector
		folder = append(folder, record(strings.ToUpper(name)+".;1", next, len(files[name]), false)...)
		next += (len(files[name]) + Sector - 1) / Sector
	}
	image = make([]byte, (next+spare)*Sector)
	for name, content := range files {
		copy(image[offsets[name]:], content)
	}
	copy(image[root*Sector:firstFile*Sector], folder)
	copy(image[littlePaths*Sector:], []byte{1, 0, root, 0, 0, 0, 1, 0})
	copy(image[bigPaths*Sector:], []byte{1, 0, 0, 0, 0, root, 0, 1})
	copy(image[terminator*Sector:], "\xffCD001\x01")

	volume := image[descriptor*Sector:]
	copy(volume, fmt.Sprintf("\x01CD001\x01\x00%32s%-32.32s", "", label))
	copy(volume[80:], both(uint32(next+spare)))
	copy(volume[120:], slices.Concat(both(uint16(1)), both(uint16(1)), both(uint16(Sector)), both(uint32(10))))
	volume[140], volume[151] = littlePaths, bigPaths
	copy(volume[156:], self)
	copy(volume[190:], strings.Repeat(" ", 623)+strings.Repeat("0000000000000000\x00", 4)+"\x01")
	return image, offsets
}

func record(name string, sector, size int, folder bool) []byte {
	// A date, then flags and two fields for interleaving.
	middle := []byte{100, 1, 1, 0, 0, 0, 0, 0, 0, 0}
	if folder {
		middle[7] = 2
	}
	r := slices.Concat([]byte{0, 0}, both(uint32(sector)), both(uint32(size)), middle, both(uint16(1)), []byte{byte(len(name))}, []byte(name))
	r = append(r, make([]byte, len(r)%2)...)
	r[0] = byte(len(r))
	return r
}

// both writes a number in both byte orders.
func both[T uint16 | uint32](n T) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, n)
	b, _ = binary.Append(b, binary.BigEndian, n)
	return b
}
