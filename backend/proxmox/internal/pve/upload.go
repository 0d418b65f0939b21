package pve

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
)

// A File is something to upload.
type File struct {
	// Content is the storage's kind of content: iso or import.
	Content string
	Name    string
	Size    int64
	// SHA256, if it is set, is checked by the server.
	SHA256 string
	// Open is called for each attempt.
	Open func() (io.ReadCloser, error)
}

// Upload puts a file in the storage at path.
func (c *Client) Upload(ctx context.Context, path string, f File) error {
	header, trailer, contentType := multipartFrame(f)
	build := func() (*http.Request, error) {
		content, err := f.Open()
		if err != nil {
			return nil, err
		}
		body := readCloser{
			Reader: io.MultiReader(bytes.NewReader(header), content, bytes.NewReader(trailer)),
			Closer: content,
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url(path+"/upload"), body)
		if err != nil {
			content.Close()
			return nil, err
		}
		// The server takes no chunked body.
		request.ContentLength = int64(len(header)+len(trailer)) + f.Size
		request.Header.Set("Content-Type", contentType)
		return request, nil
	}
	return c.runTask(ctx, func(id *string) error { return c.sendAuthenticated(ctx, id, build) })
}

type readCloser struct {
	io.Reader
	io.Closer
}

// multipartFrame returns the parts of an upload's form that come before and after the file's content.
func multipartFrame(f File) (header, trailer []byte, contentType string) {
	// The server reads the fields in this order. Writes to a buffer cannot fail.
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	_ = form.WriteField("content", f.Content)
	if f.SHA256 != "" {
		_ = form.WriteField("checksum-algorithm", "sha256")
		_ = form.WriteField("checksum", f.SHA256)
	}
	_, _ = form.CreateFormFile("filename", f.Name)
	headerLength := frame.Len()
	form.Close()
	return frame.Bytes()[:headerLength], frame.Bytes()[headerLength:], form.FormDataContentType()
}
