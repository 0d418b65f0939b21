package spec

// A Finding is something about a spec that whoever signs it off should know.
type Finding struct {
	// Rule names the kind of finding, such as "privileged". docs/check.md lists them.
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Box      string   `json:"box,omitempty"`
	Key      string   `json:"key,omitempty"`
	Line     int      `json:"line,omitempty"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
}

// A Severity says what follows from a Finding.
type Severity string

// The severities. Only an error keeps a spec from starting.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
	SeverityNote    Severity = "note"
)
