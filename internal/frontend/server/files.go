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

// fileQuery parses the query of a request about a file or tree, which must have a path.
func fileQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil || !query.Has("path") {
		return nil, invalid("give the file's path in the query, percent-encoded")
	}
	return query, nil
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
	query, err := fileQuery(r)
	if err != nil {
		return err
	}
	options := paddock.ReadOptions{User: query.Get("user")}
	if options.Limit, err = strconv.ParseInt(cmp.Or(query.Get("limit"), "0"), 10, 64); err != nil {
		return invalid("limit must be a number of bytes")
	}
	if options.RootFallback, err = flag(query, "root_fallback"); err != nil {
		return err
	}
	if options.Scoring, err = flag(query, "scoring"); err != nil {
		return err
	}
	data, err := box.ReadFile(r.Context(), query.Get("path"), options)
	if err != nil {
		return err
	}
	return sendBytes(w, octets, data)
}

// upload calls write, and reads the rest of the body even after a failure. A client that is still
// sending would otherwise see a broken connection in place of the error.
func upload(w http.ResponseWriter, r *http.Request, write func(query url.Values) error) error {
	query, err := fileQuery(r)
	if err == nil {
		err = write(query)
	}
	_, _ = io.Copy(io.Discard, r.Body)
	return sendNothing(w, err)
}

func writeFile(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	return upload(w, r, func(query url.Values) error {
		scoring, err := flag(query, "scoring")
		if err != nil {
			return err
		}
		path := query.Get("path")
		content, err := checkedContent(r, box, path)
		if err != nil {
			return err
		}
		return box.WriteFile(r.Context(), path, content, paddock.WriteOptions{User: query.Get("user"), Scoring: scoring})
	})
}

func writeTree(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	return upload(w, r, func(query url.Values) error {
		return box.WriteTree(r.Context(), query.Get("path"), r.Body, paddock.TreeOptions{User: query.Get("user")})
	})
}

func readTree(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	query, err := fileQuery(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", octets)
	out := &trackingWriter{Writer: w}
	err = box.ReadTree(r.Context(), query.Get("path"), out, paddock.TreeOptions{User: query.Get("user")})
	if err == nil || !out.written {
		return err
	}
	// It is too late for a status. A client that reads no trailers must not see a proper end.
	if r.Header.Get("TE") != "trailers" {
		panic(http.ErrAbortHandler)
	}
	_ = http.NewResponseController(w).Flush() // only a chunked response has trailers
	w.Header().Set(http.TrailerPrefix+api.ErrorTrailer, url.QueryEscape(err.Error()))
	w.Header().Set(http.TrailerPrefix+api.ErrorKindTrailer, api.ErrorOf(err).Kind)
	return nil
}

// A trackingWriter records whether anything has been written.
type trackingWriter struct {
	io.Writer
	written bool
}

func (w *trackingWriter) Write(p []byte) (int, error) {
	w.written = true
	return w.Writer.Write(p)
}

func logs(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	data, err := box.Logs(r.Context())
	if err != nil {
		return err
	}
	return sendBytes(w, octets, data)
}
