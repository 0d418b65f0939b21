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
)

// spare sectors at the end let a kernel read ahead of the last file.
const spare = 150

// Make returns an ISO 9660 image, and the offset of each file in it. Linux shows
// the names in lower case.
func Make(label string, files map[string][]byte) (image []byte, offsets map[string]int) {
	// The folder's size depends only on the names, so a first pass can measure it.
	size := len(rootFolder(files, nil, 0))
	next := root + size/Sector
	offsets = map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		offsets[name] = next * Sector
		next += (len(files[name]) + Sector - 1) / Sector
	}
	image = make([]byte, (next+spare)*Sector)
	for name, content := range files {
		copy(image[offsets[name]:], content)
	}
	copy(image[root*Sector:], rootFolder(files, offsets, size))
	copy(image[littlePaths*Sector:], []byte{1, 0, root, 0, 0, 0, 1, 0})
	copy(image[bigPaths*Sector:], []byte{1, 0, 0, 0, 0, root, 0, 1})
	copy(image[terminator*Sector:], "\xffCD001\x01")

	volume := image[descriptor*Sector:]
	copy(volume, fmt.Sprintf("\x01CD001\x01\x00%32s%-32.32s", "", label))
	copy(volume[80:], both(uint32(next+spare)))
	copy(volume[120:], slices.Concat(both(uint16(1)), both(uint16(1)), both(uint16(Sector)), both(uint32(10))))
	volume[140], volume[151] = littlePaths, bigPaths
	copy(volume[156:], record("\x00", root, size, true))
	copy(volume[190:], strings.Repeat(" ", 623)+strings.Repeat("0000000000000000\x00", 4)+"\x01")
	return image, offsets
}

// rootFolder lists the files in whole sectors. No record may cross from one sector to the next.
func rootFolder(files map[string][]byte, offsets map[string]int, size int) []byte {
	folder := slices.Concat(record("\x00", root, size, true), record("\x01", root, size, true))
	room := func() int { return (Sector - len(folder)%Sector) % Sector }
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entry := record(strings.ToUpper(name)+".;1", offsets[name]/Sector, len(files[name]), false)
		if len(entry) > room() {
			folder = append(folder, make([]byte, room())...)
		}
		folder = append(folder, entry...)
	}
	return append(folder, make([]byte, room())...)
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
