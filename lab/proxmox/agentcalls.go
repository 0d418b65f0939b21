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

// perlBase64 encodes text in base64 as Perl does, which fails for a code point over 255.
func perlBase64(text string) (string, error) {
	data := make([]byte, 0, len(text))
	for _, c := range text {
		if c > unicode.MaxLatin1 {
			return "", serverError("Wide character in subroutine entry")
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
		return nil, serverError("missing command")
	}
	// On Proxmox, an argument that is not ASCII hangs the guest agent.
	if strings.ContainsFunc(strings.Join(words, ""), func(c rune) bool { return c > unicode.MaxASCII }) {
		a.hung.Store(true)
		time.Sleep(5 * time.Second)
		return nil, a.timedOut("guest-exec")
	}
	args := object{"path": words[0], "arg": words[1:], "capture-output": true}
	if r.has("input-data") {
		if utf8.RuneCountInString(r.get("input-data")) > 65536 {
			return nil, badParameter("input-data", "value may only be 65536 characters long")
		}
		input, err := perlBase64(r.get("input-data"))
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
	reply := object{"exited": boolToInt(status.Exited)}
	if status.ExitCode != nil {
		reply["exitcode"] = *status.ExitCode
	}
	if status.Signal != nil {
		reply["signal"] = *status.Signal
	}
	if len(status.Out) > 0 {
		reply["out-data"] = latin1(status.Out)
		reply["out-truncated"] = boolToInt(status.OutTruncated)
	}
	if len(status.Err) > 0 {
		reply["err-data"] = latin1(status.Err)
		reply["err-truncated"] = boolToInt(status.ErrTruncated)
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
	if closeErr := a.call("guest-file-close", object{"handle": handle}, nil); err == nil {
		return closeErr
	}
	return err
}

func agentWrite(r *request, a *agent) (_ any, err error) {
	content := r.get("content")
	if utf8.RuneCountInString(content) > 61440 {
		return nil, badParameter("content", "value may only be 61440 characters long")
	}
	if r.get("encode") != "0" {
		content, err = perlBase64(content)
		if err != nil {
			return nil, err
		}
	}
	return nil, a.withFile(r.get("file"), "wb", func(handle int) error {
		return a.call("guest-file-write", object{"handle": handle, "buf-b64": content}, nil)
	})
}

func agentRead(r *request, a *agent) (any, error) {
	var content strings.Builder
	limit := number(r.get("count"), 16<<20)
	total := 0
	ended := false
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
			total += len(piece.Data)
			ended = piece.EOF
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
