// Package program tells whether a file is a Linux program, and which processor it is for.
package program

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"strings"
)

// A Program is an ELF executable.
type Program struct {
	Class   elf.Class
	Machine elf.Machine
	// head is the start of the file, by which the kernel picks an emulator.
	head []byte
}

// headSize is how much of a file the kernel looks at.
const headSize = 256

// Is32BitX86 reports whether the program is for 32-bit x86, which Linux on a 64-bit x86 processor runs without an emulator.
func (p *Program) Is32BitX86() bool { return p.Class == elf.ELFCLASS32 && p.Machine == elf.EM_386 }

// Feature names what a kernel needs in order to run the program, for a kernel of another architecture.
func (p *Program) Feature() string {
	if p.Is32BitX86() {
		return "32-bit programs"
	}
	return fmt.Sprintf("programs for %s", strings.ToLower(strings.TrimPrefix(p.Machine.String(), "EM_")))
}

// Identify returns nil unless content is an executable. Object files, libraries and core dumps are not.
//
// Like the kernel, it reads only the program headers. Package debug/elf would refuse
// a file with damaged section headers, as programs for reverse engineering often have.
func Identify(content []byte) *Program {
	if len(content) < elf.EI_NIDENT || !bytes.HasPrefix(content, []byte(elf.ELFMAG)) {
		return nil
	}
	f := file{content: content, order: binary.LittleEndian, class: elf.Class(content[elf.EI_CLASS])}
	if elf.Data(content[elf.EI_DATA]) == elf.ELFDATA2MSB {
		f.order = binary.BigEndian
	}
	header, ok := f.header()
	if !ok || !f.isExecutable(&header) {
		return nil
	}
	return &Program{Class: f.class, Machine: elf.Machine(header.Machine), head: content[:min(len(content), headSize)]}
}

// A file is the content of an ELF file. Its methods return the structures of either class in their 64-bit forms.
type file struct {
	content []byte
	order   binary.ByteOrder
	class   elf.Class
}

func (f *file) read(offset uint64, into any) bool {
	if offset > uint64(len(f.content)) {
		return false
	}
	_, err := binary.Decode(f.content[offset:], f.order, into)
	return err == nil
}

func (f *file) header() (header elf.Header64, ok bool) {
	if f.class == elf.ELFCLASS64 {
		ok = f.read(0, &header)
		return header, ok
	}
	var h elf.Header32
	ok = f.class == elf.ELFCLASS32 && f.read(0, &h)
	return elf.Header64{Type: h.Type, Machine: h.Machine, Phoff: uint64(h.Phoff), Phentsize: h.Phentsize, Phnum: h.Phnum}, ok
}

func (f *file) segment(offset uint64) (segment elf.Prog64, ok bool) {
	if f.class == elf.ELFCLASS64 {
		ok = f.read(offset, &segment)
		return segment, ok
	}
	var s elf.Prog32
	ok = f.read(offset, &s)
	return elf.Prog64{Type: s.Type, Off: uint64(s.Off), Filesz: uint64(s.Filesz)}, ok
}

// maxDynamicEntries is far more than a linker writes.
const maxDynamicEntries = 4096

func (f *file) dynamicEntries(offset uint64) map[elf.DynTag]uint64 {
	entries := map[elf.DynTag]uint64{}
	for range maxDynamicEntries {
		var entry elf.Dyn64
		var short elf.Dyn32
		if f.class == elf.ELFCLASS64 && f.read(offset, &entry) {
			offset += 16
		} else if f.class == elf.ELFCLASS32 && f.read(offset, &short) {
			entry = elf.Dyn64{Tag: int64(short.Tag), Val: uint64(short.Val)}
			offset += 8
		}
		if elf.DynTag(entry.Tag) == elf.DT_NULL {
			break
		}
		entries[elf.DynTag(entry.Tag)] = entry.Val
	}
	return entries
}

func (f *file) isExecutable(header *elf.Header64) bool {
	segments := map[elf.ProgType]elf.Prog64{}
	for i := range uint64(header.Phnum) {
		segment, ok := f.segment(header.Phoff + i*uint64(header.Phentsize))
		if !ok {
			return false
		}
		segments[elf.ProgType(segment.Type)] = segment
	}
	if _, loads := segments[elf.PT_LOAD]; !loads {
		return false
	}
	if elf.Type(header.Type) != elf.ET_DYN {
		return elf.Type(header.Type) == elf.ET_EXEC
	}

	// A position-independent executable has the type of a library. Newer linkers mark it with a flag. One from
	// an older linker has an interpreter, as the C library has too, but unlike a library it has no soname.
	var entries map[elf.DynTag]uint64
	if dynamic, found := segments[elf.PT_DYNAMIC]; found {
		entries = f.dynamicEntries(dynamic.Off)
	}
	_, interpreted := segments[elf.PT_INTERP]
	_, named := entries[elf.DT_SONAME]
	return elf.DynFlag1(entries[elf.DT_FLAGS_1])&elf.DF_1_PIE != 0 || interpreted && !named
}
