package main

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/hex"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	hashes = map[string]func() hash.Hash{
		"md5": md5.New, "sha1": sha1.New, "sha224": sha256.New224, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New,
	}
	unsafeInName = regexp.MustCompile(`[^\w.-]`)
)

// destination returns where an upload or a download is to go.
func destination(r *request, s *storage) (string, error) {
	content := r.get("content")
	name := unsafeInName.ReplaceAllString(filepath.Base(r.get("filename")), "_")
	if !s.holds(content) {
		return "", serverError("storage '%s' does not support '%s' content", s.name, content)
	}
	file, err := fileOf(s.name + ":" + content + "/" + name)
	if err != nil {
		return "", badParameter("filename", "invalid filename or wrong extension")
	}
	return file, nil
}

func upload(r *request, s *storage) (any, error) {
	file, err := destination(r, s)
	if err != nil {
		return nil, err
	}
	received := scratchName()
	if err := os.Rename(r.upload, received); err != nil {
		return nil, serverError("missing temporary file name")
	}
	return startTask(r, "imgcopy", "", func(context.Context) error {
		return unlocked(func() error { return storeReceived(r, s, received, file) })
	}, func(error) { os.Remove(received) })
}

func download(r *request, s *storage) (any, error) {
	file, err := destination(r, s)
	if err != nil {
		return nil, err
	}
	if r.has("compression") {
		return nil, statusError(http.StatusNotImplemented, "the stand-in does not decompress")
	}
	return startTask(r, "download", filepath.Base(file), func(ctx context.Context) error {
		return unlocked(func() error {
			if _, err := os.Stat(file); err == nil {
				if r.has("checksum") && verify(r, file) == nil {
					return nil
				}
				return serverError("refusing to override existing file '%s'", file)
			}
			received := scratchName()
			defer os.Remove(received)
			if err := fetch(ctx, r, received); err != nil {
				return serverError("download failed: %v", err)
			}
			return storeReceived(r, s, received, file)
		})
	})
}

func fetch(ctx context.Context, r *request, to string) error {
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, r.get("url"), nil)
	if err != nil {
		return err
	}
	trust := &tls.Config{InsecureSkipVerify: r.get("verify-certificates") == "0"}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	reply, err := client.Do(get)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return serverError("exit code 8")
	}
	return save(to, reply.Body)
}

// storeReceived moves a received file into the storage if it is what the request says.
func storeReceived(r *request, s *storage, received, file string) error {
	if err := s.checkSpace(); err != nil {
		return err
	}
	if err := verify(r, received); err != nil {
		return err
	}
	if format := filepath.Ext(file)[1:]; format == "qcow2" || format == "vmdk" {
		if _, err := virtualSize(received, format); err != nil {
			return err
		}
	}
	return os.Rename(received, file)
}

func verify(r *request, path string) error {
	algorithm := hashes[r.get("checksum-algorithm")]
	if algorithm == nil {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := algorithm()
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); !strings.EqualFold(got, r.get("checksum")) {
		return serverError("checksum mismatch: got '%s' != expect '%s'", got, r.get("checksum"))
	}
	return nil
}
