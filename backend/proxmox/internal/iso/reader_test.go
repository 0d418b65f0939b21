package iso

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

// This file reads an image by the offsets in ECMA-119, and shares no code or constant with the writer.
// It fails the test at anything that breaks the format, even if Linux would overlook it.

const blockSize = 2048

// A volume is what the reader found in an image.
type volume struct {
	label   string
	files   map[string][]byte // by the name that Linux shows
	offsets map[string]int
}

// A record is one entry of a directory.
type record struct {
	name         string
	offset, size int
	isDirectory  bool
}

type reader struct {
	*testing.T
	image []byte
}

func readVolume(t *testing.T, image []byte) volume {
	t.Helper()
	r := reader{t, image}
	descriptor := r.extent(16*blockSize, blockSize)
	r.require(bytes.HasPrefix(descriptor, []byte("\x01CD001\x01")), "sector 16 is not a primary volume descriptor")
	r.require(bytes.HasPrefix(r.extent(17*blockSize, blockSize), []byte("\xffCD001\x01")), "sector 17 does not end the descriptors")
	r.require(r.number(descriptor[80:88])*blockSize == len(image), "the stated size is not the image's")
	r.require(r.number(descriptor[120:124]) == 1 && r.number(descriptor[124:128]) == 1, "this is not volume 1 of 1")
	r.require(r.number(descriptor[128:132]) == blockSize, "the block size is wrong")
	r.require(descriptor[881] == 1, "the version of the file structure is wrong")

	root := r.record(descriptor[156:190])
	r.require(root.isDirectory, "the root is not a directory")
	tableSize := r.number(descriptor[132:140])
	r.checkPathTable(binary.LittleEndian, descriptor[140:144], tableSize, root)
	r.checkPathTable(binary.BigEndian, descriptor[148:152], tableSize, root)

	records := r.directory(root)
	r.require(len(records) >= 2, "the root lacks . and ..")
	r.require(records[0] == root, ". is not the root")
	r.require(records[1] == record{"\x01", root.offset, root.size, true}, ".. is not the root")
	v := volume{label: strings.TrimRight(string(descriptor[40:72]), " "), files: map[string][]byte{}, offsets: map[string]int{}}
	usedUpTo := root.offset + root.size
	for _, file := range records[2:] {
		name, hasVersion := strings.CutSuffix(file.name, ".;1")
		r.require(hasVersion && !file.isDirectory && name == strings.ToUpper(name), "this is no file's name: "+file.name)
		name = strings.ToLower(name)
		_, isRepeated := v.files[name]
		r.require(!isRepeated, name+" is listed twice")
		r.require(file.offset >= usedUpTo, name+" overlaps what comes before it")
		usedUpTo = file.offset + file.size
		v.files[name] = r.extent(file.offset, file.size)
		v.offsets[name] = file.offset
	}
	return v
}

func (r reader) require(holds bool, otherwise string) {
	r.Helper()
	if !holds {
		r.Fatal(otherwise)
	}
}

func (r reader) extent(offset, size int) []byte {
	r.Helper()
	r.require(offset+size <= len(r.image), "an extent goes past the end of the image")
	return r.image[offset : offset+size]
}

// number reads a field that has a little-endian number, and then the same as big-endian.
func (r reader) number(field []byte) int {
	r.Helper()
	var little, big int
	for i := range len(field) / 2 {
		little |= int(field[i]) << (8 * i)
		big |= int(field[len(field)-1-i]) << (8 * i)
	}
	r.require(little == big, "a number differs between its two byte orders")
	return little
}

func (r reader) record(data []byte) record {
	r.Helper()
	nameLength := int(data[32])
	r.require(int(data[0]) == (33+nameLength+1)&^1, "a record's length is not that of its name, padded to an even number")
	r.require(data[1] == 0 && data[26] == 0 && data[27] == 0, "a record has extended attributes, or is interleaved")
	r.require(r.number(data[28:32]) == 1, "a record is on another volume")
	return record{
		name:        string(data[33 : 33+nameLength]),
		offset:      r.number(data[2:10]) * blockSize,
		size:        r.number(data[10:18]),
		isDirectory: data[25]&2 != 0,
	}
}

func (r reader) directory(d record) (records []record) {
	r.Helper()
	r.require(d.size%blockSize == 0, "a directory is not a whole number of sectors")
	for offset := d.offset; offset < d.offset+d.size; offset += blockSize {
		// A length of zero ends the records of a sector.
		rest := r.extent(offset, blockSize)
		for len(rest) > 0 && rest[0] != 0 {
			length := int(rest[0])
			r.require(length <= len(rest), "a record crosses into the next sector")
			records = append(records, r.record(rest[:length]))
			rest = rest[length:]
		}
	}
	return records
}

func (r reader) checkPathTable(order binary.ByteOrder, location []byte, size int, root record) {
	r.Helper()
	table := r.extent(int(order.Uint32(location))*blockSize, size)
	r.require(len(table) == 10 && table[0] == 1 && table[8] == 0, "a path table has more than the root")
	r.require(int(order.Uint32(table[2:]))*blockSize == root.offset, "a path table has the root elsewhere")
	r.require(order.Uint16(table[6:]) == 1, "in a path table the root is not its own parent")
}
