package wire

import (
	"slices"
	"strings"
	"testing"
)

func FuzzQueue(f *testing.F) {
	f.Add(new(Queue).Encode())
	f.Add((&Queue{Complete: []string{"a.json", "\xff.json"}, Incomplete: true}).Encode())
	f.Add((&Queue{Complete: make([]string, MaxQueue+1)}).Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		q, err := DecodeQueue(data)
		if err != nil {
			return
		}
		if len(q.Complete) > MaxQueue {
			t.Fatalf("accepted %d names", len(q.Complete))
		}
		if again, err := DecodeQueue(q.Encode()); err != nil || !again.Equal(q) {
			t.Fatalf("%+v came back as %+v, %v", q, again, err)
		}
	})
}

func TestTheLargestQueueIsDecoded(t *testing.T) {
	q := &Queue{Complete: slices.Repeat([]string{strings.Repeat("n", 255)}, MaxQueue)}
	if got, err := DecodeQueue(q.Encode()); err != nil || !got.Equal(q) {
		t.Errorf("it came back changed: %v", err)
	}
}
