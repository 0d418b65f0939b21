package program

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// elf32 returns a file with a loadable segment, the dynamic entries and any other segments. Its section headers are damaged.
func elf32(kind elf.Type, machine elf.Machine, dynamic []elf.Dyn32, others ...elf.ProgType) []byte {
	const headerSize, segmentSize = 52, 32
	types := append([]elf.ProgType{elf.PT_LOAD, elf.PT_DYNAMIC}, others...)
	header := elf.Header32{
		Type: uint16(kind), Machine: uint16(machine),
		Phoff: headerSize, Phentsize: segmentSize, Phnum: uint16(len(types)), Shoff: 1 << 30, Shnum: 9,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x01\x01\x01")
	content, _ := binary.Append(nil, binary.LittleEndian, header)
	for _, t := range types {
		segment := elf.Prog32{Type: uint32(t), Off: uint32(headerSize + segmentSize*len(types))}
		content, _ = binary.Append(content, binary.LittleEndian, segment)
	}
	content, _ = binary.Append(content, binary.LittleEndian, dynamic)
	return content
}

func TestOnlyExecutablesArePrograms(t *testing.T) {
	flagged := []elf.Dyn32{{Tag: int32(elf.DT_FLAGS_1), Val: uint32(elf.DF_1_PIE)}}
	named := []elf.Dyn32{{Tag: int32(elf.DT_SONAME), Val: 1}}
	for name, test := range map[string]struct {
		content []byte
		program bool
	}{
		"an executable":          {elf32(elf.ET_EXEC, elf.EM_386, nil), true},
		"a static PIE":           {elf32(elf.ET_DYN, elf.EM_386, flagged), true},
		"an old PIE":             {elf32(elf.ET_DYN, elf.EM_386, nil, elf.PT_INTERP), true},
		"a library":              {elf32(elf.ET_DYN, elf.EM_386, nil), false},
		"the C library":          {elf32(elf.ET_DYN, elf.EM_386, named, elf.PT_INTERP), false},
		"an object file":         {elf32(elf.ET_REL, elf.EM_386, nil), false},
		"a core dump":            {elf32(elf.ET_CORE, elf.EM_386, nil), false},
		"the start of a program": {elf32(elf.ET_EXEC, elf.EM_386, nil)[:60], false},
		"a script":               {[]byte("#!/bin/sh\necho a line that is long enough\n"), false},
	} {
		if got := Identify(test.content); (got != nil) != test.program {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestWhichProgramsNeedAFullKernel(t *testing.T) {
	const qemu = "enabled\ninterpreter /usr/bin/qemu-arm\nflags: POF\noffset 0\n" +
		"magic 7f454c4601010100000000000000000002002800\nmask ffffffffffffff00fffffffffffffffffeffffff\n"
	for name, test := range map[string]struct {
		machine                elf.Machine
		architecture, emulator string
		want                   bool
	}{
		"32-bit x86 on its own kind":     {elf.EM_386, "amd64", "", true},
		"32-bit x86 on ARM":              {elf.EM_386, "arm64", qemu, false},
		"ARM without an emulator":        {elf.EM_ARM, "amd64", "", false},
		"ARM with an emulator":           {elf.EM_ARM, "amd64", qemu, true},
		"ARM with a disabled one":        {elf.EM_ARM, "amd64", strings.Replace(qemu, "enabled", "disabled", 1), false},
		"ARM with one for the host only": {elf.EM_ARM, "amd64", strings.Replace(qemu, "POF", "PO", 1), false},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "qemu-arm"), []byte(test.emulator), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := Identify(elf32(elf.ET_EXEC, test.machine, nil)).needsFullKernel(test.architecture, dir); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if runtime.GOOS != "linux" {
		return
	}
	own, err := os.ReadFile("/proc/self/exe")
	if p := Identify(own); err != nil || p == nil || p.NeedsFullKernel() {
		t.Errorf("this test's own program: %+v, %v", p, err)
	}
}

func FuzzIdentify(f *testing.F) {
	f.Add(elf32(elf.ET_DYN, elf.EM_386, []elf.Dyn32{{Tag: 1}}, elf.PT_INTERP))
	f.Fuzz(func(t *testing.T, content []byte) {
		if Identify(content) != nil && !strings.HasPrefix(string(content), elf.ELFMAG) {
			t.Error("a file that is not ELF was taken for a program")
		}
	})
}
