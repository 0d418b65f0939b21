package hostguard

import "time"

// A trend is how fast a free amount was falling when it was last read.
type trend struct {
	free int64
	at   time.Time
	rate float64 // per second
}

func (t *trend) note(free int64) {
	// Readings that are close together say little about the rate.
	if elapsed := time.Since(t.at); elapsed >= shortestInterval/2 {
		*t = trend{free: free, at: time.Now(), rate: float64(t.free-free) / elapsed.Seconds()}
	}
}

// project returns what would be free now if the rate had held.
func (t *trend) project() int64 { return t.free - int64(t.rate*time.Since(t.at).Seconds()) }
