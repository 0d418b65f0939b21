package testimage

import (
	"bytes"
	"fmt"
	"slices"
)

// Resealed returns an archive with the checksum of each header put right, so
// that what a fuzzer changes gets past them.
func Resealed(archive []byte) []byte {
	archive = bytes.Clone(archive)
	for block := range slices.Chunk(archive, 512) {
		if len(block) < 512 || !bytes.HasPrefix(block[257:], []byte("ustar")) {
			continue
		}
		sum := 0
		copy(block[148:], "        ")
		for _, b := range block {
			sum += int(b)
		}
		copy(block[148:], fmt.Sprintf("%06o\x00", sum))
	}
	return archive
}
