package testimage

import (
	"bytes"
	"fmt"
	"slices"
)

// Resealed returns a copy of a tar archive in which the checksum of each header is
// correct, so that a reader does not reject what a fuzzer has changed.
func Resealed(archive []byte) []byte {
	const (
		blockSize      = 512
		checksumOffset = 148
		magicOffset    = 257
	)
	archive = bytes.Clone(archive)
	for block := range slices.Chunk(archive, blockSize) {
		if len(block) < blockSize || !bytes.HasPrefix(block[magicOffset:], []byte("ustar")) {
			continue
		}
		// The checksum is computed with spaces in its own place.
		copy(block[checksumOffset:], "        ")
		sum := 0
		for _, b := range block {
			sum += int(b)
		}
		copy(block[checksumOffset:], fmt.Sprintf("%06o\x00", sum))
	}
	return archive
}
