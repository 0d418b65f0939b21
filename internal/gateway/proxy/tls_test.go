package proxy

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

// prefixed joins parts, after their length in size bytes.
func prefixed(size int, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body)))[4-size:], body...)
}

// helloMessage is a ClientHello in which tail follows the compression methods.
func helloMessage(tail ...[]byte) []byte {
	start := slices.Concat(make([]byte, versionSize+randomSize), prefixed(1), prefixed(2, []byte{0x13, 1}), prefixed(1, []byte{0}))
	return append([]byte{typeClientHello}, prefixed(3, start, slices.Concat(tail...))...)
}

func nameEntry(kind byte, name string) []byte {
	return append([]byte{kind}, prefixed(2, []byte(name))...)
}

func extension(kind byte, data ...[]byte) []byte {
	return append([]byte{0, kind}, prefixed(2, data...)...)
}

func TestOnlyAnUnambiguousHelloIsRead(t *testing.T) {
	const malformed = "malformed"
	host := nameEntry(nameTypeHost, "allowed.test")
	sni := func(entries ...[]byte) []byte { return extension(extensionServerName, prefixed(2, entries...)) }
	with := func(extensions ...[]byte) []byte { return helloMessage(prefixed(2, extensions...)) }
	stray := []byte{0}
	for what, c := range map[string]struct {
		message []byte
		want    string
	}{
		"one name":                    {with(extension(10), sni(host), extension(11, stray)), "allowed.test"},
		"no name":                     {with(extension(10)), ""},
		"no extensions":               {helloMessage(), ""},
		"two extensions with names":   {with(sni(host), sni(host)), malformed},
		"two names in one":            {with(sni(host, host)), malformed},
		"an empty list":               {with(sni()), malformed},
		"an empty name":               {with(sni(nameEntry(nameTypeHost, ""))), malformed},
		"another type of name":        {with(sni(nameEntry(1, "allowed.test"))), malformed},
		"a byte after the list":       {with(extension(extensionServerName, prefixed(2, host), stray)), malformed},
		"half an extension":           {with(sni(host), stray), malformed},
		"a byte after the extensions": {helloMessage(prefixed(2, sni(host)), stray), malformed},
		"a byte after the message":    {append(with(sni(host)), 0), malformed},
		"another type of message":     {append([]byte{2}, with(sni(host))[1:]...), malformed},
	} {
		name, ok := serverName(c.message)
		if !ok {
			name = malformed
		}
		want(t, what, name, c.want)
	}
	whole := with(sni(host))
	for size := range len(whole) {
		if _, ok := serverName(whole[:size]); ok {
			t.Errorf("the first %d bytes were read as a ClientHello", size)
		}
	}
}

func TestAHelloIsBounded(t *testing.T) {
	sni := extension(extensionServerName, prefixed(2, nameEntry(nameTypeHost, "allowed.test")))
	for padding, fits := range map[int]bool{maxHello - 1000: true, maxHello - 50: false} {
		var records []byte
		for part := range slices.Chunk(helloMessage(prefixed(2, sni, extension(21, make([]byte, padding)))), 16<<10) {
			records = slices.Concat(records, []byte{recordHandshake, 3, 1}, prefixed(2, part))
		}
		passed, refused := inspected(443, bytes.NewReader(records), "", nil)
		if (passed != "") != fits || (refused == "") != fits {
			t.Errorf("of %d bytes, %d passed; refused %q", len(records), len(passed), refused)
		}
	}
}
