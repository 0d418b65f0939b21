// Package iso makes a CD image of a few files, and says where each begins, so
// that a guest can read one without mounting the CD.
//
// The format is ISO 9660 (ECMA-119) with one directory and no extensions.
package iso

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// SectorSize is the unit of a CD. Every file starts at a multiple of it.
	SectorSize = 2048
	// LabelOffset is where an image has its label, padded with spaces to 32 bytes.
	LabelOffset = descriptorSector*SectorSize + labelField
)

// The sectors before the files. The first 16 are reserved for booting.
const (
	descriptorSector = 16 + iota
	terminatorSector
	littleEndianPathsSector
	bigEndianPathsSector
	rootSector
)

// paddingSectors follow the last file, so that a kernel can read ahead of it.
const paddingSectors = 150

// The offsets of the fields in the primary volume descriptor.
const (
	systemField            = 8
	labelField             = 40
	volumeSizeField        = 80
	volumeCountField       = 120
	volumeNumberField      = 124
	sectorSizeField        = 128
	pathTableSizeField     = 132
	littleEndianPathsField = 140
	bigEndianPathsField    = 148
	rootRecordField        = 156
	publisherFields        = 190 // the names of the volume set, the publisher and the like
	dateFields             = 813
	structureVersionField  = 881
)

// The names of a directory's first two records.
const (
	selfName   = "\x00"
	parentName = "\x01"
)

// The flags of a directory record.
const (
	fileFlags      = 0
	directoryFlags = 2
)

// Make returns an image, and the offset of each file in it. The same input gives the same bytes.
//
// The label is ASCII, and is cut to 32 characters. A file's name is up to 30 ASCII characters, with no dot or slash,
// and Linux shows it in lower case. A file is smaller than 4 GiB. Make checks none of that.
func Make(label string, files map[string][]byte) (image []byte, offsets map[string]int) {
	// The directory's size depends only on the names, so a first pass can measure it.
	rootSize := len(rootDirectory(files, nil, 0))
	nextSector := rootSector + Sectors(rootSize)
	offsets = map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		offsets[name] = nextSector * SectorSize
		nextSector += Sectors(len(files[name]))
	}
	totalSectors := nextSector + paddingSectors

	image = make([]byte, totalSectors*SectorSize)
	copy(image[descriptorSector*SectorSize:], volumeDescriptor(label, totalSectors, rootSize))
	copy(image[terminatorSector*SectorSize:], "\xffCD001\x01")
	copy(image[littleEndianPathsSector*SectorSize:], pathTable(binary.LittleEndian))
	copy(image[bigEndianPathsSector*SectorSize:], pathTable(binary.BigEndian))
	copy(image[rootSector*SectorSize:], rootDirectory(files, offsets, rootSize))
	for name, content := range files {
		copy(image[offsets[name]:], content)
	}
	return image, offsets
}

// Sectors returns how many sectors a file of this size takes.
func Sectors(size int) int { return (size + SectorSize - 1) / SectorSize }

func volumeDescriptor(label string, totalSectors, rootSize int) []byte {
	const noDate = "0000000000000000\x00"
	d := make([]byte, SectorSize)
	copy(d, "\x01CD001\x01")
	copy(d[systemField:], strings.Repeat(" ", labelField-systemField))
	copy(d[labelField:], fmt.Sprintf("%-32.32s", label))
	copy(d[volumeSizeField:], bothEndian32(totalSectors))
	copy(d[volumeCountField:], bothEndian16(1))
	copy(d[volumeNumberField:], bothEndian16(1))
	copy(d[sectorSizeField:], bothEndian16(SectorSize))
	copy(d[pathTableSizeField:], bothEndian32(len(pathTable(binary.LittleEndian))))
	binary.LittleEndian.PutUint32(d[littleEndianPathsField:], littleEndianPathsSector)
	binary.BigEndian.PutUint32(d[bigEndianPathsField:], bigEndianPathsSector)
	copy(d[rootRecordField:], directoryRecord(selfName, rootSector, rootSize, directoryFlags))
	copy(d[publisherFields:], strings.Repeat(" ", dateFields-publisherFields))
	copy(d[dateFields:], strings.Repeat(noDate, 4))
	d[structureVersionField] = 1
	return d
}

// pathTable lists the directories, of which there is only the root.
func pathTable(order binary.AppendByteOrder) []byte {
	table := []byte{1, 0} // the lengths of the name and of the extended attributes
	table = order.AppendUint32(table, rootSector)
	table = order.AppendUint16(table, 1) // the number of the parent, which is the root itself
	return append(table, 0, 0)           // the name, padded to an even length
}

// rootDirectory lists the files, in a whole number of sectors. size is the directory's own.
func rootDirectory(files map[string][]byte, offsets map[string]int, size int) []byte {
	directory := slices.Concat(
		directoryRecord(selfName, rootSector, size, directoryFlags),
		directoryRecord(parentName, rootSector, size, directoryFlags),
	)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// The name on the CD has an empty extension and the version 1.
		record := directoryRecord(strings.ToUpper(name)+".;1", offsets[name]/SectorSize, len(files[name]), fileFlags)
		// No record may cross from one sector to the next.
		if Sectors(len(directory)+len(record)) > Sectors(len(directory)) {
			directory = padTo(SectorSize, directory)
		}
		directory = append(directory, record...)
	}
	return padTo(SectorSize, directory)
}

func directoryRecord(name string, sector, size int, flags byte) []byte {
	record := slices.Concat(
		[]byte{0, 0}, // the lengths of the record and of its extended attributes
		bothEndian32(sector),
		bothEndian32(size),
		[]byte{100, 1, 1, 0, 0, 0, 0}, // the start of the year 2000
		[]byte{flags, 0, 0},           // with no interleaving
		bothEndian16(1),               // the number of the volume
		[]byte{byte(len(name))},
		[]byte(name),
	)
	record = padTo(2, record)
	record[0] = byte(len(record))
	return record
}

// padTo appends zeros until the length is a multiple of unit.
func padTo(unit int, data []byte) []byte {
	return append(data, make([]byte, (unit-len(data)%unit)%unit)...)
}

// bothEndian16 writes a number twice, as the format asks: little-endian, and then big-endian.
func bothEndian16(n int) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, uint16(n)), uint16(n))
}

// bothEndian32 is bothEndian16 for a number of 32 bits.
func bothEndian32(n int) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(n)), uint32(n))
}
