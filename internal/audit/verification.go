package audit

// A Verification is what probes showed from inside a sandbox.
type Verification struct {
	Backend    string `json:"backend"`
	Required   string `json:"required"`
	Configured string `json:"configured"`
	// Verified is the most that the probes showed to hold.
	Verified string  `json:"verified"`
	Outcome  Outcome `json:"outcome"`
	// Boundaries has, by box, "shared", "gvisor", "vm" or "unknown".
	Boundaries map[string]string `json:"boundaries"`
	// Versions are those of the kernels and runtimes, by name.
	Versions map[string]string `json:"versions"`
	Probes   []Probe           `json:"probes"`
}

// A Probe is one test in one box.
type Probe struct {
	Name    string  `json:"name"`
	Box     string  `json:"box,omitempty"`
	Outcome Outcome `json:"outcome"`
	// Detail says what was seen, and for a failure its cause and fix.
	Detail string `json:"detail"`
	// Control says what showed that the probe could fail, or why nothing did.
	Control string `json:"control,omitempty"`
}

// An Outcome is the verdict on a Probe or a Verification.
type Outcome string

// The outcomes.
const (
	Passed       Outcome = "passed"
	Failed       Outcome = "failed"
	Inconclusive Outcome = "inconclusive"
	// Skipped is for a probe of something that the profile does not claim.
	Skipped Outcome = "skipped"
)
