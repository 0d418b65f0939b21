package proxmox

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/iso"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/backendkit/optional"
)

const (
	// discInput is the size from which a disc is quicker than parts.
	discInput = 8 * optional.SmallInput
	// exitNoInput is the guest program's code when it could not read its input.
	exitNoInput = 75
)

var (
	errPaused = errors.New("the VM is being saved or restored")
	// errDamaged marks a failure that comes from the state of the VM's own files.
	errDamaged = errors.New("the guest program cannot work in the VM")
)

// exchange is ability.Poller's Exchange. A nil user is root.
func (a *agent) exchange(ctx context.Context, user *backend.User, args []string, input []byte, limit int) ([]byte, error) {
	era := a.paused.Load()
	if era%2 == 1 {
		return nil, errPaused
	}
	who := "-"
	if user != nil && !a.windows {
		who = fmt.Sprintf("%d:%d:%s", user.UID, user.GID, strings.ReplaceAll(strings.Trim(fmt.Sprint(user.Groups), "[]"), " ", ","))
	}
	result, err := a.carry(ctx, input, func(source, text string) (outcome, error) {
		return a.run(ctx, text, slices.Concat([]string{a.place.path(guestProgram), "armored", source, who}, args)...)
	})
	if cannotRun(err) || pve.Says(err, "failed to open file") {
		// The box has removed the program or, by a reboot, the folder for parts.
		if repairErr := a.install(ctx, guestProgram); repairErr != nil {
			err = repairErr
		}
	}
	switch {
	case a.paused.Load() != era:
		return nil, errPaused
	case errors.Is(err, errStillRunning), errors.Is(err, pve.ErrTooLong):
		return nil, nil // to the caller, a guest that is silent
	case err == nil && result.ExitCode == exitNoInput:
		err = fmt.Errorf("%w: %w", errDamaged, result.failure())
	}
	if err = a.judge(ctx, err); err != nil {
		return nil, err
	}
	output, _ := base64.StdEncoding.DecodeString(result.Out)
	return output[:min(len(output), limit)], nil
}

// carry gets input into the VM by the quickest way, and calls run with the guest
// program's name for that way, and the text for its standard input.
func (a *agent) carry(ctx context.Context, input []byte, run func(source, text string) (outcome, error)) (outcome, error) {
	if len(input) <= optional.SmallInput {
		return run("-", base64.StdEncoding.EncodeToString(input))
	}
	number := a.transfer.Add(1)
	if len(input) >= discInput && !a.noDrive.Load() {
		result, err := a.byDisc(ctx, number, input, run)
		if err != nil || result.ExitCode != exitNoInput {
			return result, err
		}
		a.noDrive.Store(true)
	}
	prefix := a.place.parts + strconv.FormatInt(number, 10) + "-"
	count, err := a.writeParts(ctx, prefix, input)
	if err != nil {
		return outcome{}, err
	}
	return run(fmt.Sprintf("parts:%d:%s", count, prefix), "")
}

func (a *agent) byDisc(ctx context.Context, number int64, input []byte, run func(source, text string) (outcome, error)) (outcome, error) {
	if a.driving.Acquire(ctx, 1) != nil {
		return outcome{}, context.Cause(ctx)
	}
	defer a.driving.Release(1)
	label := fmt.Sprintf("PADDOCK_%d", number)
	image, offsets := iso.Make(label, map[string][]byte{"input": input})
	volume, err := a.server.uploadCD(ctx, fmt.Sprintf("%s-%d-%d", a.sandbox.tag(), a.id, number), image)
	if err != nil {
		// As text, so that it is not taken for an answer of the agent's.
		return outcome{}, errors.New(err.Error())
	}
	defer func() {
		// What this leaves, the sandbox's removal takes.
		if a.insert(a.sandbox.life, "none") == nil {
			_ = a.server.removeFile(a.sandbox.life, volume)
		}
	}()
	if err := a.insert(ctx, volume); err != nil {
		return outcome{}, errors.New("inserting a disc: " + err.Error())
	}
	return run(fmt.Sprintf("disc:%s:%d:%d", label, offsets["input"], len(input)), "")
}

func (a *agent) insert(ctx context.Context, volume string) error {
	return a.server.api.Do(ctx, http.MethodPut, a.path()+"/config", pve.Params{a.drive: volume + ",media=cdrom"}, nil)
}

// writeParts writes data to numbered files, each as large as the server allows.
func (a *agent) writeParts(ctx context.Context, prefix string, data []byte) (count int, err error) {
	for part := range slices.Chunk(data, optional.SmallInput) {
		params := pve.Params{"file": prefix + strconv.Itoa(count), "content": base64.StdEncoding.EncodeToString(part), "encode": false}
		// An agent fails a call now and then, and starting again would never get through a large file.
		for tries, begun := 0, time.Now(); ; tries++ {
			if err = a.server.api.Do(ctx, http.MethodPost, a.path()+"/agent/file-write", params, nil); err == nil {
				break
			} else if tries == 5 || pve.Says(err, "failed to open file") || !pve.Pause(ctx, begun) {
				return 0, err
			}
		}
		count++
	}
	return count, nil
}
