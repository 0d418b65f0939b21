package advise

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/profile"
)

// A Request is all that the user has said.
type Request struct {
	// Kind, if set, answers the questions that Answers leaves out.
	Kind    string
	Answers Answers
	// Allow lists hosts. It answers the question about the network, if Answers does not.
	Allow []string
	// Image is a container's or, at H3, a built-in image or the tag of a template.
	Image string
}

// Advice is a recommended profile, with the reasons for it.
type Advice struct {
	Version int `json:"version"`
	// Profile has all three levels, as in "T0.H1.N2", or is "T2" alone.
	Profile string   `json:"profile"`
	Answers Answers  `json:"answers"`
	Reasons []Reason `json:"reasons"`
	// Backends lists the backends that give the host level.
	Backends []string      `json:"backends"`
	Notes    []string      `json:"notes"`
	RuledOut []Combination `json:"ruled_out"`

	levels profile.Profile
	allow  []string
	image  string
}

// A Reason explains one level of a profile.
type Reason struct {
	Level string `json:"level"`
	Text  string `json:"text"`
}

// A Combination is a pair of levels that the guidance rules out.
type Combination struct {
	Levels    string `json:"levels"`
	Why       string `json:"why"`
	InPaddock string `json:"in_paddock"`
	// Applies says that the advised profile is such a pair.
	Applies bool `json:"applies"`
}

// placeholderHost stands for the hosts of an allowlist until the user names them.
const placeholderHost = "packages.example"

// Resolve checks what has been said so far, and returns the answers that follow from it.
func (r Request) Resolve() (Answers, error) {
	answers := Answers{}
	if r.Kind != "" {
		kind, err := findKind(r.Kind)
		if err != nil {
			return nil, err
		}
		maps.Copy(answers, kind.answers)
	}
	if len(r.Allow) > 0 {
		answers[network.Name] = "listed"
	}
	for _, q := range Questions() {
		if word := r.Answers[q.Name]; word != "" {
			choice, err := q.Choose(word)
			if err != nil {
				return nil, err
			}
			answers[q.Name] = choice.Word
		}
	}
	list, err := allowlist.ParseList(r.Allow)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--allow: %w", err)
	case list.Open():
		return nil, errors.New("--allow: any host, or more than a /8, is not a list of approved hosts; " +
			"name them, or give --network any in its place")
	case len(list) > 0 && answers[network.Name] != "listed":
		return nil, fmt.Errorf("--allow lists hosts, but --network is %s; remove one of the two", answers[network.Name])
	}
	return answers, nil
}

// Advise returns the advice for a request, or an error that names each question that still needs an answer.
func Advise(r Request) (*Advice, error) {
	answers, err := r.Resolve()
	if err != nil {
		return nil, err
	}
	if unanswered := answers.Unanswered(); len(unanswered) > 0 {
		var missing []error
		for _, q := range unanswered {
			missing = append(missing, fmt.Errorf("--%s is missing (%s); give %s, or a --kind", q.Name, q.Text, q.Words()))
		}
		return nil, errors.Join(missing...)
	}
	a := &Advice{Version: 1, Answers: answers, Backends: []string{}, Notes: []string{}}
	if kind, _ := findKind(r.Kind); kind.note != "" && maps.Equal(kind.answers, answers) {
		a.Notes = append(a.Notes, kind.note)
	}
	a.levels.T = a.explain("T", tools)
	if a.levels.T == 2 {
		if len(answers) > 1 || r.Image != "" {
			a.Notes = append(a.Notes, "Without tools there is no sandbox, so what was said of its host, network and image is not used.")
		}
		a.Profile = "T2"
		a.Answers = Answers{tools.Name: "none"}
	} else if err := a.adviseSandbox(r); err != nil {
		return nil, err
	}
	a.RuledOut = ruledOut(a.levels)
	return a, nil
}

// ruledOut returns the combinations that the guidance rules out, and marks the one that the advised profile has.
func ruledOut(advised profile.Profile) []Combination {
	return []Combination{
		{
			Levels:    "T2 with H1, H2 or H3",
			Why:       "A sandbox is pointless for a model without tools.",
			InPaddock: "It runs, with a notice, since a scorer may run code in it.",
		},
		{
			Levels:    "H0 with N1 or N2",
			Why:       "Without a sandbox, nothing can limit the network.",
			InPaddock: "It is refused when it is required.",
		},
		{
			Levels:    "H1 with N1",
			Why:       "Docker Compose has no allowlist of domains.",
			InPaddock: "It works, since Paddock's own gateway enforces the list.",
			Applies:   advised.H == 1 && advised.N == 1,
		},
	}
}

// backendsByHostLevel lists the backends that give each host level.
var backendsByHostLevel = map[int][]string{1: {"docker", "embedded"}, 2: {"kubernetes"}, 3: {"proxmox"}}

// explain adds the reason for the answer to q, and returns its level.
func (a *Advice) explain(axis string, q Question) int {
	choice, _ := q.Choose(a.Answers[q.Name]) // The answer has been checked.
	a.Reasons = append(a.Reasons, Reason{Level: fmt.Sprint(axis, choice.level), Text: choice.reason})
	return choice.level
}

// adviseSandbox advises on the sandbox of a model that has tools.
func (a *Advice) adviseSandbox(r Request) (err error) {
	a.levels.H = a.explain("H", host)
	a.levels.N = a.explain("N", network)
	a.Profile = a.levels.String()
	a.Backends = slices.Clone(backendsByHostLevel[a.levels.H])
	list, _ := allowlist.ParseList(r.Allow) // The rules have been checked.
	switch {
	case a.levels.N == 0:
		a.allow = []string{"*"}
	case len(list) > 0:
		a.allow = list.Strings()
	case a.levels.N == 1:
		a.allow = []string{placeholderHost}
		a.Notes = append(a.Notes, "No host was named, so a starter lists only "+placeholderHost+". Name yours with --allow.")
	}
	a.Notes = append(a.Notes,
		"A tool that runs in the evaluation's own process, or at the model's provider, is outside the sandbox at every level.")
	a.image, err = checkImage(r.Image, a.levels.H == 3)
	return err
}
