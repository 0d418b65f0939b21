package pve

import (
	"context"
	"fmt"
	"net/url"
	"strings"
)

// Task is Do for a request that starts a task. It waits for the task, and returns the task's own result.
func (c *Client) Task(ctx context.Context, method, path string, params Params) error {
	return c.runTask(ctx, func(id *string) error { return c.Once(ctx, method, path, params, id) })
}

// runTask calls start, which stores the id of a task unless the work is done at once, and waits for that task.
// After a transient failure of either, it starts again.
func (c *Client) runTask(ctx context.Context, start func(id *string) error) error {
	var lostTrack error
	err := c.withRetries(ctx, func() error {
		var id string
		if err := start(&id); err != nil || id == "" {
			return err
		}
		err := c.WaitForTask(ctx, id)
		if IsUnreachable(err) {
			// The task may still be running, so it must not be started again.
			lostTrack = err
			return nil
		}
		return err
	})
	if lostTrack != nil {
		return lostTrack
	}
	return err
}

// WaitForTask waits for the task with this id to end, and returns its result.
func (c *Client) WaitForTask(ctx context.Context, id string) error {
	fields := strings.Split(id, ":")
	if len(fields) < 6 || fields[0] != "UPID" {
		return fmt.Errorf("%s gave %.80q as the id of a task", c.config.Address, id)
	}
	node := fields[1]
	path := "/nodes/" + url.PathEscape(node) + "/tasks/" + url.PathEscape(id)
	poll := StartPoll()
	for {
		if err := poll.Wait(ctx); err != nil {
			return err
		}
		task, err := Get[struct{ Status, ExitStatus string }](ctx, c, path+"/status", nil)
		switch {
		case err != nil:
			return err
		case task.Status == "running":
			continue
		case task.ExitStatus == "OK", strings.HasPrefix(task.ExitStatus, "WARNINGS"):
			return nil
		}
		return c.newError(0, task.ExitStatus+c.logTail(ctx, path))
	}
}

// logTail returns the last lines of a task's log, each after a semicolon.
// A task's result often names only the command that failed, and the log says why.
func (c *Client) logTail(ctx context.Context, taskPath string) string {
	lines, _ := Get[[]struct{ T string }](ctx, c, taskPath+"/log", Params{"limit": 5000})
	var tail string
	for _, line := range lines[max(len(lines)-3, 0):] {
		if !strings.HasPrefix(line.T, "TASK ") && line.T != "no content" {
			tail += "; " + line.T
		}
	}
	return tail
}
