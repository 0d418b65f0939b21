package store

import (
	"archive/tar"
	"bytes"
	"errors"
)

// A layerWriter makes a layer in memory, and keeps its errors for finish.
type layerWriter struct {
	content bytes.Buffer
	archive *tar.Writer
	err     error
}

func newLayerWriter() *layerWriter {
	w := new(layerWriter)
	w.archive = tar.NewWriter(&w.content)
	return w
}

func (w *layerWriter) add(h tar.Header, content []byte) {
	h.Size = int64(len(content))
	headerErr := w.archive.WriteHeader(&h)
	_, writeErr := w.archive.Write(content)
	w.err = errors.Join(w.err, headerErr, writeErr)
}

func (w *layerWriter) dir(name string, mode int64) {
	w.add(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}, nil)
}

func (w *layerWriter) link(name, target string) {
	w.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}, nil)
}

func (w *layerWriter) finish() ([]byte, error) {
	closeErr := w.archive.Close()
	return w.content.Bytes(), errors.Join(w.err, closeErr)
}
