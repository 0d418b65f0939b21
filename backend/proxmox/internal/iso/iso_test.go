package iso

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"strings"
	"testing"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// roundTrip makes an image of the files, and checks that a reader finds the same ones, at the offsets that Make gave.
func roundTrip(t *testing.T, files map[string][]byte) {
	t.Helper()
	image, offsets := Make("TEST", files)
	got := readVolume(t, image)
	if !maps.EqualFunc(got.files, files, bytes.Equal) {
		t.Errorf("of %d files, the CD lists %d, or has a wrong name or content", len(files), len(got.files))
	}
	if !maps.Equal(got.offsets, offsets) {
		t.Errorf("the directory has the offsets %v, and Make gave %v", got.offsets, offsets)
	}
}

func TestFileSizes(t *testing.T) {
	const largestInput = 16 << 20
	for _, size := range []int{0, 1, 2047, 2048, 2049, 4095, 4096, 4097, 1<<16 + 1, largestInput} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			roundTrip(t, map[string][]byte{"after": randomBytes(3), "middle": randomBytes(size), "next": randomBytes(3)})
			roundTrip(t, map[string][]byte{"only": randomBytes(size)})
		})
	}
}

func TestEmptyFilesInARow(t *testing.T) {
	roundTrip(t, map[string][]byte{"a": nil, "b": {}, "c": []byte("content"), "d": nil})
}

func TestNames(t *testing.T) {
	files := map[string][]byte{"user-data": []byte("#cloud-config"), "meta-data": []byte("instance-id: test")}
	for length := 1; length <= 30; length++ {
		files[strings.Repeat("n", length)] = randomBytes(length)
	}
	roundTrip(t, files)
}

// The lengths of the names make records that end before, at and past the end of the directory's sectors.
func TestADirectoryOfSeveralSectors(t *testing.T) {
	for _, nameLength := range []int{3, 5, 8, 30} {
		for _, count := range []int{0, 1, 29, 30, 31, 44, 45, 46, 47, 48, 49, 50, 500} {
			files := map[string][]byte{}
			for i := range count {
				files[fmt.Sprintf("%0*d", nameLength, i)] = randomBytes(i)
			}
			t.Run(fmt.Sprintf("%d names of %d", count, nameLength), func(t *testing.T) { roundTrip(t, files) })
		}
	}
}

func TestLabels(t *testing.T) {
	longest := strings.Repeat("L", 32)
	for label, want := range map[string]string{"": "", "CIDATA": "CIDATA", longest: longest, longest + "TOO_LONG": longest} {
		image, _ := Make(label, nil)
		if got := readVolume(t, image).label; got != want {
			t.Errorf("got the label %q, want %q", got, want)
		}
		if got := string(image[LabelOffset:][:32]); got != fmt.Sprintf("%-32s", want) {
			t.Errorf("LabelOffset has %q, want %q and spaces", got, want)
		}
	}
}

// A VM copies a program in whole sectors, and its kernel reads further still.
func TestZerosFollowTheLastFile(t *testing.T) {
	const readAhead = 256 << 10
	content := bytes.Repeat([]byte{0xff}, SectorSize+1)
	image, offsets := Make("TEST", map[string][]byte{"program": content})
	rest := image[offsets["program"]+len(content):]
	if len(rest) < readAhead || len(bytes.Trim(rest, "\x00")) > 0 {
		t.Errorf("%d bytes follow the file, want at least %d, and only zeros", len(rest), readAhead)
	}
}

func TestTheSameInputGivesTheSameImage(t *testing.T) {
	files := map[string][]byte{}
	for i := range 20 {
		files[fmt.Sprint("file", i)] = randomBytes(300 * i)
	}
	first, _ := Make("TEST", files)
	second, _ := Make("TEST", files)
	if !bytes.Equal(first, second) {
		t.Error("the two images differ")
	}
}
