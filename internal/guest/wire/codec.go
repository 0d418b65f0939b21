package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// ErrMalformed means that the peer does not follow the protocol.
var ErrMalformed = errors.New("malformed message")

// A Message is a *Request or a *Reply.
type Message interface{ fields(*codec) }

// A frame is the body's length (4 bytes), a tag that pairs a reply with its
// request (8 bytes), and the body.
const headerSize = 12

// Frame encodes m as a frame with this tag. It reuses the memory of buf, which may be nil.
func Frame(buf []byte, tag uint64, m Message) []byte {
	c := codec{buf: append(buf[:0], make([]byte, headerSize)...), maxList: math.MaxInt}
	m.fields(&c)
	binary.BigEndian.PutUint32(c.buf, uint32(len(c.buf)-headerSize))
	binary.BigEndian.PutUint64(c.buf[4:], tag)
	return c.buf
}

// NextTag returns the tag of the frame that comes next, without reading it.
func NextTag(r *bufio.Reader) (uint64, error) {
	header, err := r.Peek(headerSize)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(header[4:]), nil
}

// ReadFrame decodes one frame of at most limit bytes into m.
func ReadFrame(r io.Reader, limit int, m Message) (tag uint64, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if int64(size) > int64(limit) {
		return 0, ErrMalformed
	}
	c := codec{buf: allocate(m, int(size)), decoding: true, maxList: math.MaxInt}
	if _, err := io.ReadFull(r, c.buf); err != nil {
		return 0, err
	}
	m.fields(&c)
	if c.failed || len(c.buf) > 0 {
		return 0, ErrMalformed
	}
	return binary.BigEndian.Uint64(header[4:]), nil
}

// A codec walks a message's fields in either direction, so that encoding and
// decoding cannot disagree. Unlike JSON it carries any bytes unchanged.
type codec struct {
	// buf is the output so far when encoding, and the input that is left when decoding.
	buf      []byte
	decoding bool
	failed   bool
	maxList  int
}

func integer[T ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int64](c *codec, v *T) {
	if !c.decoding {
		c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		return
	}
	n, size := binary.Uvarint(c.buf)
	if size <= 0 || uint64(T(n)) != n {
		c.failed = true
		return
	}
	*v = T(n)
	c.buf = c.buf[size:]
}

func boolean(c *codec, v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	integer(c, &n)
	if c.decoding {
		*v = n != 0
	}
}

// length carries a count of items. Each takes at least a byte, so a count beyond the remaining input is malformed.
func length(c *codec, n int) int {
	v := uint64(n)
	integer(c, &v)
	if c.decoding && (c.failed || v > uint64(len(c.buf))) {
		c.failed = true
		return 0
	}
	return int(v)
}

func blob(c *codec, v *[]byte) {
	n := length(c, len(*v))
	if !c.decoding {
		c.buf = append(c.buf, *v...)
	} else if n > 0 {
		*v = c.buf[:n:n]
		c.buf = c.buf[n:]
	}
}

func text(c *codec, v *string) {
	b := []byte(*v)
	blob(c, &b)
	if c.decoding {
		*v = string(b)
	}
}

func list[T any](c *codec, v *[]T, each func(*codec, *T)) {
	n := length(c, len(*v))
	if c.decoding && n > 0 {
		if n > c.maxList {
			c.failed = true
			return
		}
		*v = make([]T, n)
	}
	for i := range *v {
		each(c, &(*v)[i])
	}
}
