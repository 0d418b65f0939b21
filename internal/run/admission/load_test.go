package admission

import "testing"

func TestOverloadNeedsAHighLoadBothNowAndForAMinute(t *testing.T) {
	for loadavg, want := range map[string]bool{
		"99.10 9 9 99/900 1": true,
		"99.10 9 9 2/900 1":  false,
		"0.50 9 9 99/900 1":  false,
		"":                   false,
	} {
		if minute, now := highLoad(loadavg, 2); (minute && now) != want {
			t.Errorf("%q: want %v", loadavg, want)
		}
	}
}
