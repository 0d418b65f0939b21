package program

import (
	"debug/elf"
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// emulatorDir has a file for each kind of program that this machine's kernel hands to an emulator.
const emulatorDir = "/proc/sys/fs/binfmt_misc"

var nativeMachines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// NeedsFullKernel reports whether a plain container on this machine could run the program, and gVisor could not.
func (p *Program) NeedsFullKernel() bool { return p.needsFullKernel(runtime.GOARCH, emulatorDir) }

func (p *Program) needsFullKernel(architecture, emulators string) bool {
	switch {
	case p.Class == elf.ELFCLASS64 && p.Machine == nativeMachines[architecture]:
		return false
	case p.Is32BitX86() && architecture == "amd64":
		return true
	}
	entries, _ := os.ReadDir(emulators)
	for _, entry := range entries {
		// The file "register" cannot be read, and "status" describes no emulator.
		if text, err := os.ReadFile(filepath.Join(emulators, entry.Name())); err == nil && p.emulatedBy(string(text)) {
			return true
		}
	}
	return false
}

// emulatedBy reports whether an emulator would run the program, given the kernel's description of that emulator.
// Only an emulator with the flag F works in every container, since the kernel keeps its file open.
func (p *Program) emulatedBy(description string) bool {
	fields := map[string]string{}
	for line := range strings.Lines(description) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		fields[name] = value
	}
	_, enabled := fields["enabled"]
	offset, _ := strconv.Atoi(fields["offset"])
	magic, _ := hex.DecodeString(fields["magic"])
	mask, _ := hex.DecodeString(fields["mask"])
	if !enabled || !strings.Contains(fields["flags:"], "F") || len(magic) == 0 || offset+len(magic) > len(p.head) {
		return false
	}
	for i, want := range magic {
		difference := p.head[offset+i] ^ want
		if i < len(mask) {
			difference &= mask[i]
		}
		if difference != 0 {
			return false
		}
	}
	return true
}
