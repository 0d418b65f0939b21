package server

import (
	"bufio"
	"bytes"
	"debug/elf"
	"io"
	"net/http"

	"paddock"
)

// maxProgramSize bounds how much of a file is held in memory to tell whether it is a program.
const maxProgramSize = 256 << 20

// checkedContent returns the body of a request to write a file.
// If the file is a program among a sample's files, it first checks that the box can run it.
func checkedContent(r *http.Request, box *paddock.Box, path string) (io.Reader, error) {
	sampleFile, err := flag(r.URL.Query(), "sample_file")
	if err != nil || !sampleFile {
		return r.Body, err
	}
	body := bufio.NewReader(r.Body)
	if magic, _ := body.Peek(len(elf.ELFMAG)); string(magic) != elf.ELFMAG {
		return body, nil
	}
	start, err := io.ReadAll(io.LimitReader(body, maxProgramSize))
	if err != nil {
		return nil, err
	}
	if err := box.CheckProgram(path, start); err != nil {
		return nil, err
	}
	return io.MultiReader(bytes.NewReader(start), body), nil
}
