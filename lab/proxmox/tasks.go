package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"
)

type task struct {
	upid, kind, subject, user string
	pid                       int
	startedAt, ended          time.Time
	result                    string // empty while it runs
	cancel                    context.CancelFunc
}

type plannedFailure struct{ kind, match, message string }

var (
	tasks   = map[string]*task{}
	planned []plannedFailure
)

func planFailure(r *request) (any, error) {
	planned = append(planned, plannedFailure{r.get("task"), r.get("match"), cmp.Or(r.get("message"), "planned failure")})
	return nil, nil
}

// takeFailure returns the first planned failure that fits a task, and uses it up.
func takeFailure(r *request, kind string) error {
	var parameters strings.Builder
	for _, name := range slices.Concat(sortedKeys(r.values), sortedKeys(r.lists)) {
		fmt.Fprintf(&parameters, "%s=%s\n", name, strings.Join(r.list(name), " "))
	}
	for i, f := range planned {
		if f.kind == kind && strings.Contains(parameters.String(), f.match) {
			planned = slices.Delete(planned, i, i+1)
			return serverError("%s", f.message)
		}
	}
	return nil
}

// startTask starts a task and returns its id. The work runs under stateMu.
// Each function in onEnd then learns how the task ended, even if the work never began.
func startTask(r *request, kind string, subject any, work func(context.Context) error, onEnd ...func(error)) (any, error) {
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{kind: kind, subject: fmt.Sprint(subject), user: r.user, pid: 1000 + len(tasks), startedAt: time.Now(), cancel: cancel}
	t.upid = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", nodeName, t.pid, t.pid, t.startedAt.Unix(), kind, t.subject, t.user)
	tasks[t.upid] = t
	err := takeFailure(r, kind)
	go func() {
		defer cancel()
		// A client that does not wait for the task finds its work undone.
		time.Sleep(30 * time.Millisecond)
		stateMu.Lock()
		defer stateMu.Unlock()
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = work(ctx)
		}
		if err != nil && ctx.Err() != nil {
			err = serverError("received interrupt")
		}
		for _, f := range onEnd {
			f(err)
		}
		t.ended = time.Now()
		t.result = "OK"
		if err != nil {
			t.result = strings.ReplaceAll(err.Error(), "\n", " ")
		}
		log.Printf("task %s %s: %s (%s)", kind, t.subject, t.result, t.ended.Sub(t.startedAt).Round(time.Millisecond))
	}()
	return t.upid, nil
}

func findTask(r *request) (*task, error) {
	if t := tasks[r.get("upid")]; t != nil {
		return t, nil
	}
	return nil, badParameter("upid", "no such task")
}

func (t *task) describe() object {
	return object{
		"upid": t.upid, "node": nodeName, "type": t.kind, "id": t.subject, "user": t.user,
		"pid": t.pid, "pstart": t.pid, "starttime": t.startedAt.Unix(),
	}
}

func listTasks(r *request) (any, error) {
	list := []object{}
	for _, upid := range slices.Backward(sortedKeys(tasks)) {
		t := tasks[upid]
		since, _ := strconv.ParseInt(r.get("since"), 10, 64)
		if t.startedAt.Unix() < since || cmp.Or(r.get("typefilter"), t.kind) != t.kind || cmp.Or(r.get("vmid"), t.subject) != t.subject {
			continue
		}
		entry := t.describe()
		if t.result != "" {
			entry["endtime"] = t.ended.Unix()
			entry["status"] = t.result
		}
		list = append(list, entry)
	}
	return list, nil
}

func taskStatus(_ *request, t *task) (any, error) {
	entry := t.describe()
	entry["status"] = "running"
	if t.result != "" {
		entry["status"] = "stopped"
		entry["exitstatus"] = t.result
	}
	return entry, nil
}

func taskLog(_ *request, t *task) (any, error) {
	line := "TASK ERROR: " + t.result
	switch t.result {
	case "":
		line = "no content"
	case "OK":
		line = "TASK OK"
	}
	return []object{{"n": 1, "t": line}}, nil
}

func stopTask(_ *request, t *task) (any, error) {
	t.cancel()
	return nil, nil
}
