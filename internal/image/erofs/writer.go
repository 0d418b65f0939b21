package erofs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"math"
	"math/bits"
	"os"
	"slices"
)

// The layout is the superblock, then contents as they arrive, then directories,
// then inodes. Everything is uncompressed and starts on a block, so that boxes
// map files straight from the host's page cache and share them.
const (
	magic            = 0xe0f5e1e2
	superblockOffset = 1024
	slotSize         = 32 // a nid counts these
	inodeSize        = 64
	direntSize       = 12
	formatExtended   = 1 // with the flat, plain data layout
)

var (
	le    = binary.LittleEndian
	zeros = make([]byte, 256<<10)
)

// A Writer builds one image.
type Writer struct {
	out       *os.File
	blockSize int64
	blocks    int64 // how many are in use
	buf       []byte
	root      *inode
	layer     int // the number of the layer being applied, from 1
}

// NewWriter starts an image in the empty file out.
func NewWriter(out *os.File) *Writer {
	w := &Writer{
		out:       out,
		blockSize: int64(os.Getpagesize()), // gVisor needs blocks no smaller than the host's pages
		blocks:    1,                       // the first holds the superblock
		buf:       make([]byte, len(zeros)),
		root:      newDir(nil, 0o755),
	}
	w.root.parent = w.root
	return w
}

// store appends an inode's content to the image. Runs of zeros stay holes in the file.
func (w *Writer) store(n *inode, content io.Reader) error {
	n.block = uint32(w.blocks)
	n.size = 0
	for {
		count, err := content.Read(w.buf)
		if data := w.buf[:count]; !bytes.Equal(data, zeros[:count]) {
			if _, err := w.out.WriteAt(data, w.blocks*w.blockSize+n.size); err != nil {
				return err
			}
		}
		n.size += int64(count)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	w.blocks += (n.size + w.blockSize - 1) / w.blockSize
	if w.blocks > math.MaxUint32 {
		return errors.New("the image is too large")
	}
	return nil
}

// Close finishes the image. It returns the file capabilities by path, which
// the image cannot hold since gVisor reads no extended attributes from EROFS.
func (w *Writer) Close() (capabilities map[string][]byte, err error) {
	if w.root.children["tmp"] == nil {
		w.root.children["tmp"] = &child{inode: newDir(w.root, 0o1777)}
	}
	inodes, capabilities := w.numberInodes()
	for _, n := range inodes {
		if n.is(typeDir) {
			if err := w.store(n, bytes.NewReader(w.encodeDirectory(n))); err != nil {
				return nil, err
			}
		}
	}
	table := make([]byte, inodeSize*(len(inodes)+1))
	for _, n := range inodes {
		n.encode(table[n.nid*slotSize:])
	}
	var meta inode
	if err := w.store(&meta, bytes.NewReader(table)); err != nil {
		return nil, err
	}
	if err := w.writeSuperblock(len(inodes), meta.block); err != nil {
		return nil, err
	}
	return capabilities, w.out.Truncate(w.blocks * w.blockSize)
}

// writeSuperblock writes an erofs_super_block. The comments give the kernel's names for its fields.
func (w *Writer) writeSuperblock(inodes int, tableBlock uint32) error {
	var super [128]byte
	le.PutUint32(super[0:], magic)
	super[12] = byte(bits.TrailingZeros64(uint64(w.blockSize))) // blkszbits
	le.PutUint16(super[14:], uint16(w.root.nid))                // root_nid
	le.PutUint64(super[16:], uint64(inodes))                    // inos
	le.PutUint32(super[36:], uint32(w.blocks))                  // blocks
	le.PutUint32(super[40:], tableBlock)                        // meta_blkaddr
	_, err := w.out.WriteAt(super[:], superblockOffset)
	return err
}

// numberInodes gives every reachable inode its place, root first, and counts links.
// It leaves nid 0 unused, since programs skip an entry with that number.
func (w *Writer) numberInodes() (inodes []*inode, capabilities map[string][]byte) {
	capabilities = map[string][]byte{}
	var visit func(n *inode, path string)
	visit = func(n *inode, path string) {
		if n.capabilities != "" {
			capabilities[path] = []byte(n.capabilities)
		}
		n.links++
		if n.nid != 0 {
			return // another hard link to an inode that has its number
		}
		inodes = append(inodes, n)
		n.nid = uint64(len(inodes)) * inodeSize / slotSize
		if n.is(typeDir) {
			n.links++ // for "."
			if n != w.root {
				n.parent.links++ // for ".."
			}
		}
		for _, name := range slices.Sorted(maps.Keys(n.children)) {
			visit(n.children[name].inode, path+"/"+name)
		}
	}
	visit(w.root, "")
	return inodes, capabilities
}

// encodeDirectory returns the content of a directory. Each block has its entries and then their names,
// in byte order throughout.
func (w *Writer) encodeDirectory(dir *inode) (data []byte) {
	entries := map[string]*inode{".": dir, "..": dir.parent}
	for name, c := range dir.children {
		entries[name] = c.inode
	}
	for names := slices.Sorted(maps.Keys(entries)); len(names) > 0; {
		count, used := 0, 0
		for count < len(names) && used+direntSize+len(names[count]) <= int(w.blockSize) {
			used += direntSize + len(names[count])
			count++
		}
		offset := count * direntSize
		for _, name := range names[:count] {
			n := entries[name]
			data = le.AppendUint64(data, n.nid)
			data = le.AppendUint16(data, uint16(offset))
			data = append(data, direntTypes[n.mode&typeMask], 0)
			offset += len(name)
		}
		for _, name := range names[:count] {
			data = append(data, name...)
		}
		names = names[count:]
		if len(names) > 0 {
			data = append(data, zeros[:int(w.blockSize)-used]...)
		}
	}
	return data
}

var direntTypes = map[uint16]byte{typeRegular: 1, typeDir: 2, typeFIFO: 5, typeSymlink: 7}

// encode writes the inode as an erofs_inode_extended.
func (n *inode) encode(b []byte) {
	le.PutUint16(b[0:], formatExtended)
	le.PutUint16(b[4:], n.mode)
	le.PutUint64(b[8:], uint64(n.size))
	if n.size > 0 {
		le.PutUint32(b[16:], n.block)
	}
	le.PutUint32(b[20:], uint32(n.nid))
	le.PutUint32(b[24:], n.uid)
	le.PutUint32(b[28:], n.gid)
	le.PutUint64(b[32:], uint64(max(n.mtime.Unix(), 0)))
	le.PutUint32(b[40:], uint32(n.mtime.Nanosecond()))
	le.PutUint32(b[44:], n.links)
}
