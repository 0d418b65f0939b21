package server

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"paddock"
	"paddock/internal/frontend/api"
)

func target(r *http.Request) (path, user string, query url.Values, err error) {
	if query, err = url.ParseQuery(r.URL.RawQuery); err != nil || !query.Has("path") {
		return "", "", nil, invalid("give the file's path in the query, percent-encoded")
	}
	return query.Get("path"), query.Get("user"), query, nil
}

// flag reads a parameter that is false unless it is given.
func flag(query url.Values, name string) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(query.Get(name), "false"))
	if err != nil {
		return false, invalid("%s must be true or false", name)
	}
	return value, nil
}

func readFile(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	path, user, query, err := target(r)
	if err != nil {
		return err
	}
	options := paddock.ReadOptions{User: user}
	if options.Limit, err = strconv.ParseInt(cmp.Or(query.Get("limit"), "0"), 10, 64); err != nil {
		return invalid("limit must be a number of bytes")
	}
	if options.RootFallback, err = flag(query, "root_fallback"); err != nil {
		return err
	}
	if options.Scoring, err = flag(query, "scoring"); err != nil {
		return err
	}
	data, err := box.ReadFile(r.Context(), path, options)
	if err != nil {
		return err
	}
	return sendBytes(w, octets, data)
}

// upload reads the rest of the body after a failure. A client that is still
// sending would otherwise see a broken connection in place of the error.
func upload(w http.ResponseWriter, r *http.Request, write func(path, user string) error) error {
	path, user, _, err := target(r)
	if err == nil {
		err = write(path, user)
	}
	_, _ = io.Copy(io.Discard, r.Body)
	return sendNothing(w, err)
}

func writeFile(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	return upload(w, r, func(path, user string) error {
		scoring, err := flag(r.URL.Query(), "scoring")
		if err != nil {
			return err
		}
		content, err := checkedContent(r, box, path)
		if err != nil {
			return err
		}
		return box.WriteFile(r.Context(), path, content, paddock.WriteOptions{User: user, Scoring: scoring})
	})
}

func writeTree(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	return upload(w, r, func(path, user string) error {
		return box.WriteTree(r.Context(), path, r.Body, paddock.TreeOptions{User: user})
	})
}

func readTree(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	path, user, _, err := target(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", octets)
	out := &noticingWriter{Writer: w}
	err = box.ReadTree(r.Context(), path, out, paddock.TreeOptions{User: user})
	if err == nil || !out.used {
		return err
	}
	// It is too late for a status. A client that reads no trailers must not see a proper end.
	if r.Header.Get("TE") != "trailers" {
		panic(http.ErrAbortHandler)
	}
	_ = http.NewResponseController(w).Flush() // only a chunked response has trailers
	w.Header().Set(http.TrailerPrefix+api.ErrorTrailer, url.QueryEscape(err.Error()))
	return nil
}

type noticingWriter struct {
	io.Writer
	used bool
}

func (w *noticingWriter) Write(p []byte) (int, error) {
	w.used = true
	return w.Writer.Write(p)
}

func logs(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	data, err := box.Logs(r.Context())
	if err != nil {
		return err
	}
	return sendBytes(w, octets, data)
}
