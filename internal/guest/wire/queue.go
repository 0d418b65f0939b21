package wire

import (
	"bytes"
	"slices"
)

const (
	// MaxQueue is the most entries of a folder that OpWatch looks at.
	MaxQueue = 512
	// maxQueueSize leaves room for MaxQueue of the longest names that Linux allows.
	maxQueueSize = MaxQueue * 260
)

// A Queue describes a folder in which programs leave requests, each a JSON object in a regular file named *.json.
type Queue struct {
	// Complete has the sorted names of the files that hold a whole object.
	Complete []string
	// Incomplete says that there may be other requests, such as one that is still being written.
	Incomplete bool
}

// Equal reports whether two queues look the same.
func (q *Queue) Equal(other *Queue) bool {
	return q.Incomplete == other.Incomplete && slices.Equal(q.Complete, other.Complete)
}

// Encode returns the queue as it travels in Request.Data and Reply.Output.
func (q *Queue) Encode() []byte { return Frame(nil, 0, q) }

// DecodeQueue reverses Encode.
func DecodeQueue(data []byte) (*Queue, error) {
	q := new(Queue)
	if _, err := ReadFrame(bytes.NewReader(data), maxQueueSize, q); err != nil {
		return nil, ErrMalformed
	}
	return q, nil
}

func (q *Queue) fields(c *codec) {
	c.maxList = MaxQueue
	list(c, &q.Complete, text)
	boolean(c, &q.Incomplete)
}
