package report

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"
)

// A tab is a tab of a real Chromium, driven through its DevTools pipe.
type tab struct {
	t        *testing.T
	in       *os.File
	out      *bufio.Reader
	session  string
	calls    int
	loaded   bool
	requests []string
}

type object = map[string]any

func openTab(t *testing.T) *tab {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("PADDOCK_LAB_BROWSER") != "" {
		t.Fatal(err)
	}
	if err != nil {
		t.Skip("this needs chromium on PATH; 'make test-lab' runs it")
	}
	theirIn, in, _ := os.Pipe()
	out, theirOut, _ := os.Pipe()
	// Not t.TempDir, whose removal fails the test if a helper of Chromium's is still writing.
	home, err := os.MkdirTemp("", "chromium")
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir="+home)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	cmd.Env = append(cmd.Environ(), "HOME="+home)
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	theirIn.Close()
	theirOut.Close()
	t.Cleanup(func() {
		// Chromium exits when its pipe closes.
		in.Close()
		out.Close()
		watchdog := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
		defer watchdog.Stop()
		_ = cmd.Wait()
		_ = os.RemoveAll(home)
	})
	_ = out.SetReadDeadline(time.Now().Add(10 * time.Minute))
	b := &tab{t: t, in: in, out: bufio.NewReader(out)}
	target := b.call("Target.createTarget", object{"url": "about:blank"})["targetId"]
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true})["sessionId"].(string)
	b.call("Page.enable", nil)
	b.call("Network.enable", nil)
	return b
}

// next reads one message, and returns its result if it answers the last call.
func (b *tab) next() object {
	var m struct {
		ID            int
		Method        string
		Params        struct{ Request struct{ URL string } }
		Result, Error object
	}
	data, err := b.out.ReadBytes(0)
	if err == nil {
		err = json.Unmarshal(data[:len(data)-1], &m)
	}
	if err != nil || m.Error != nil || m.Result["exceptionDetails"] != nil {
		b.t.Fatalf("Chromium: %v %s", err, data)
	}
	b.loaded = b.loaded || m.Method == "Page.loadEventFired"
	if m.Method == "Network.requestWillBeSent" {
		b.requests = append(b.requests, m.Params.Request.URL)
	}
	return m.Result
}

func (b *tab) call(method string, params object) (result object) {
	b.calls++
	message := object{"id": b.calls, "method": method}
	if params != nil {
		message["params"] = params
	}
	if b.session != "" {
		message["sessionId"] = b.session
	}
	data, _ := json.Marshal(message)
	_, _ = b.in.Write(append(data, 0))
	for result == nil {
		result = b.next()
	}
	return result
}

func (b *tab) evaluate(script string) any {
	return b.call("Runtime.evaluate", object{"expression": script, "returnByValue": true})["result"].(object)["value"]
}

func (b *tab) visit(url string) {
	b.requests = nil
	b.call("Page.navigate", object{"url": url})
	// The event may be that of the page before.
	for b.loaded = false; b.evaluate("document.readyState + location.href") != "complete"+url; b.loaded = false {
		for !b.loaded {
			b.next()
		}
	}
}

func (b *tab) show(width int, media, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setEmulatedMedia", object{"media": media, "features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}
