package audit

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
)

// A Head is a record's Sequence and Hash, as they were noted outside the log.
type Head struct {
	Sequence uint64
	Hash     string
}

var headForm = regexp.MustCompile(`^([1-9]\d{0,17}):([0-9a-f]{64})$`)

// ParseHead reads "SEQUENCE:HASH".
func ParseHead(text string) (Head, error) {
	m := headForm.FindStringSubmatch(text)
	if m == nil {
		return Head{}, fmt.Errorf("%q is not a head; write the record's number, a colon and the 64 digits of its hash", text)
	}
	sequence, err := strconv.ParseUint(m[1], 10, 64)
	return Head{sequence, m[2]}, err
}

// Verify checks a log as Read does, and that it has each of the heads.
func Verify(r io.Reader, heads ...Head) (Chain, error) {
	hashes := map[uint64][]string{}
	var furthest uint64
	for _, h := range heads {
		hashes[h.Sequence] = append(hashes[h.Sequence], h.Hash)
		furthest = max(furthest, h.Sequence)
	}
	c, err := Read(r, func(r *Record) error {
		for _, want := range hashes[r.Sequence] {
			if r.Hash != want {
				const problem = "it does not have the head's hash, so the log was rewritten at or before it, or the head is another log's"
				return &BrokenError{r.Sequence, problem}
			}
		}
		return nil
	})
	if err == nil && c.Records < furthest {
		err = &BrokenError{c.Records + 1, fmt.Sprintf("the log stops here, and a head is of record %d, so its end was cut off", furthest)}
	}
	return c, err
}
