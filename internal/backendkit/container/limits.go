package container

import "strconv"

// ParseLimit reads the words of a control group's limit: a number, or a quota
// and its period. It returns zero for none.
func ParseLimit(words []string) float64 {
	const unlimited = 1 << 60 // version 1 shows no limit as a number above this
	if len(words) == 0 {
		return 0
	}
	limit, err := strconv.ParseInt(words[0], 10, 64)
	if err != nil || limit <= 0 || limit >= unlimited {
		return 0
	}
	if len(words) == 1 {
		return float64(limit)
	}
	period, _ := strconv.ParseInt(words[1], 10, 64)
	if period <= 0 {
		return 0
	}
	return float64(limit) / float64(period)
}
