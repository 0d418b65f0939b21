package pve

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Task is Do for a request that starts a task, and returns the task's own result.
func (c *Client) Task(ctx context.Context, method, path string, params Params) error {
	return c.task(ctx, func(id *string) error { return c.Once(ctx, method, path, params, id) })
}

func (c *Client) task(ctx context.Context, start func(id *string) error) (err error) {
	_ = c.persist(ctx, func() error {
		var id string
		if err = start(&id); err != nil || id == "" {
			return err
		} else if err = c.Follow(ctx, id); Away(err) {
			return nil // it may still be running, so it is not started again
		}
		return err
	})
	return err
}

// Follow waits for the task with this id to end.
func (c *Client) Follow(ctx context.Context, id string) error {
	fields := strings.Split(id, ":")
	if len(fields) < 6 || fields[0] != "UPID" {
		return fmt.Errorf("%s gave %.80q as the id of a task", c.config.Address, id)
	}
	path := "/nodes/" + url.PathEscape(fields[1]) + "/tasks/" + url.PathEscape(id)
	for begun := time.Now(); Pause(ctx, begun); {
		switch task, err := Get[struct{ Status, ExitStatus string }](ctx, c, path+"/status", nil); {
		case err != nil:
			return err
		case task.Status == "running":
		case task.ExitStatus == "OK", strings.HasPrefix(task.ExitStatus, "WARNINGS"):
			return nil
		default:
			return c.failure(0, task.ExitStatus+c.lastWords(ctx, path))
		}
	}
	return context.Cause(ctx)
}

// lastWords returns the end of a task's log. Its result often names only a command that failed.
func (c *Client) lastWords(ctx context.Context, task string) (text string) {
	lines, _ := Get[[]struct{ T string }](ctx, c, task+"/log", Params{"limit": 5000})
	for _, line := range lines[max(len(lines)-3, 0):] {
		if !strings.HasPrefix(line.T, "TASK ") && line.T != "no content" {
			text += "; " + line.T
		}
	}
	return text
}

// A File is something to upload.
type File struct {
	// Content is the storage's kind of content: iso or import.
	Content, Name string
	Size          int64
	// SHA256, if it is set, is checked by the server.
	SHA256 string
	// Open is called for each try.
	Open func() (io.ReadCloser, error)
}

// Upload puts a file in the storage at path.
func (c *Client) Upload(ctx context.Context, path string, f File) error {
	// The server reads the fields in this order, and takes no chunked body.
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	_ = form.WriteField("content", f.Content)
	if f.SHA256 != "" {
		_ = form.WriteField("checksum-algorithm", "sha256")
		_ = form.WriteField("checksum", f.SHA256)
	}
	_, _ = form.CreateFormFile("filename", f.Name)
	split := frame.Len()
	form.Close()
	return c.task(ctx, func(id *string) error {
		return c.authorised(ctx, id, func() (*http.Request, error) {
			content, err := f.Open()
			if err != nil {
				return nil, err
			}
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url(path+"/upload"), struct {
				io.Reader
				io.Closer
			}{io.MultiReader(bytes.NewReader(frame.Bytes()[:split]), content, bytes.NewReader(frame.Bytes()[split:])), content})
			if err != nil {
				content.Close()
				return nil, err
			}
			request.ContentLength = int64(frame.Len()) + f.Size
			request.Header.Set("Content-Type", form.FormDataContentType())
			return request, nil
		})
	})
}
