package main

import (
	"encoding/base64"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// latin1 makes a code point of each byte, which is how Proxmox puts bytes in JSON.
func latin1(data []byte) string {
	text := make([]byte, 0, len(data))
	for _, b := range data {
		text = utf8.AppendRune(text, rune(b))
	}
	return string(text)
}

// encode is Perl's base64 of text, which cannot take a code point over 255.
func encode(text string) (string, error) {
	data := make([]byte, 0, len(text))
	for _, c := range text {
		if c > unicode.MaxLatin1 {
			return "", failure("Wide character in subroutine entry")
		}
		data = append(data, byte(c))
	}
	return base64.StdEncoding.EncodeToString(data), nil
}

func agentPing(*request, *agent) (any, error) { return object{"result": object{}}, nil }

func agentShutdown(_ *request, a *agent) (any, error) {
	_, err := a.conn.Write(encodeCommand("guest-shutdown", nil))
	return object{"result": object{}}, err
}

func agentExec(r *request, a *agent) (any, error) {
	words := r.list("command")
	if len(words) == 0 {
		return nil, failure("missing command")
	}
	if strings.ContainsFunc(strings.Join(words, ""), func(c rune) bool { return c > unicode.MaxASCII }) {
		a.wedged.Store(true)
		time.Sleep(5 * time.Second)
		return nil, a.timeout("guest-exec")
	}
	args := object{"path": words[0], "arg": words[1:], "capture-output": true}
	if r.has("input-data") {
		if utf8.RuneCountInString(r.get("input-data")) > 65536 {
			return nil, badParameter("input-data", "value may only be 65536 characters long")
		}
		input, err := encode(r.get("input-data"))
		if err != nil {
			return nil, err
		}
		args["input-data"] = input
	}
	var started struct{ PID int }
	err := a.call("guest-exec", args, &started)
	return object{"pid": started.PID}, err
}

func agentExecStatus(r *request, a *agent) (any, error) {
	var status struct {
		Exited           bool
		ExitCode, Signal *int
		Out              []byte `json:"out-data"`
		Err              []byte `json:"err-data"`
		OutTruncated     bool   `json:"out-truncated"`
		ErrTruncated     bool   `json:"err-truncated"`
	}
	if err := a.call("guest-exec-status", object{"pid": r.number("pid")}, &status); err != nil {
		return nil, err
	}
	reply := object{"exited": bit(status.Exited)}
	if status.ExitCode != nil {
		reply["exitcode"] = *status.ExitCode
	}
	if status.Signal != nil {
		reply["signal"] = *status.Signal
	}
	if len(status.Out) > 0 {
		reply["out-data"], reply["out-truncated"] = latin1(status.Out), bit(status.OutTruncated)
	}
	if len(status.Err) > 0 {
		reply["err-data"], reply["err-truncated"] = latin1(status.Err), bit(status.ErrTruncated)
	}
	return reply, nil
}

// withFile opens a file in the guest for the work.
func (a *agent) withFile(path, mode string, work func(handle int) error) error {
	var handle int
	if err := a.call("guest-file-open", object{"path": path, "mode": mode}, &handle); err != nil {
		return err
	}
	err := work(handle)
	if !a.answering {
		return err
	}
	if closing := a.call("guest-file-close", object{"handle": handle}, nil); err == nil {
		return closing
	}
	return err
}

func agentWrite(r *request, a *agent) (_ any, err error) {
	content := r.get("content")
	if utf8.RuneCountInString(content) > 61440 {
		return nil, badParameter("content", "value may only be 61440 characters long")
	}
	if r.get("encode") != "0" {
		if content, err = encode(content); err != nil {
			return nil, err
		}
	}
	return nil, a.withFile(r.get("file"), "wb", func(handle int) error {
		return a.call("guest-file-write", object{"handle": handle, "buf-b64": content}, nil)
	})
}

func agentRead(r *request, a *agent) (any, error) {
	var content strings.Builder
	limit, total, ended := number(r.get("count"), 16<<20), 0, false
	err := a.withFile(r.get("file"), "r", func(handle int) error {
		if offset := r.number("offset"); offset > 0 {
			if err := a.call("guest-file-seek", object{"handle": handle, "offset": offset, "whence": "set"}, nil); err != nil {
				return err
			}
		}
		for !ended && total < limit {
			var piece struct {
				Data []byte `json:"buf-b64"`
				EOF  bool
			}
			if err := a.call("guest-file-read", object{"handle": handle, "count": min(1<<20, limit-total)}, &piece); err != nil {
				return err
			}
			total, ended = total+len(piece.Data), piece.EOF
			// Each piece is padded by itself.
			if r.get("decode") == "0" {
				content.WriteString(base64.StdEncoding.EncodeToString(piece.Data))
			} else {
				content.WriteString(latin1(piece.Data))
			}
		}
		return nil
	})
	reply := object{"content": content.String(), "bytes-read": total}
	if !ended {
		reply["truncated"] = 1
	}
	return reply, err
}
