package advise

import (
	"errors"
	"fmt"
	"maps"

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

// Advice is a profile, and why.
type Advice struct {
	Version int `json:"version"`
	// Profile is as "T0.H1.N2", or "T2" alone.
	Profile string   `json:"profile"`
	Answers Answers  `json:"answers"`
	Reasons []Reason `json:"reasons"`
	// Backends are those that give the host level.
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

// placeholder stands for the hosts of an allowlist until the user names them.
const placeholder = "packages.example"

// Settle checks what has been said so far, and returns the answers that follow from it.
func (r Request) Settle() (Answers, error) {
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
	switch list, err := allowlist.ParseList(r.Allow); {
	case err != nil:
		return nil, fmt.Errorf("--allow: %w", err)
	case list.Open():
		return nil, errors.New("--allow: any host, or more than a /8, is not a list of approved hosts; name them, or give --network any in its place")
	case len(list) > 0 && answers[network.Name] != "listed":
		return nil, fmt.Errorf("--allow lists hosts, but --network is %s; remove one of the two", answers[network.Name])
	}
	return answers, nil
}

// Advise needs an answer to every open question.
func Advise(r Request) (*Advice, error) {
	answers, err := r.Settle()
	if err != nil {
		return nil, err
	} else if open := answers.Open(); len(open) > 0 {
		var missing []error
		for _, q := range open {
			missing = append(missing, fmt.Errorf("--%s is missing (%s); give %s, or a --kind", q.Name, q.Text, q.Words()))
		}
		return nil, errors.Join(missing...)
	}
	a := &Advice{Version: 1, Answers: answers, Backends: []string{}, Notes: []string{}}
	if kind, _ := findKind(r.Kind); kind.note != "" && maps.Equal(kind.answers, answers) {
		a.Notes = append(a.Notes, kind.note)
	}
	if a.levels.T = a.explain("T", tools); a.levels.T == 2 {
		if len(answers) > 1 || r.Image != "" {
			a.Notes = append(a.Notes, "Without tools there is no sandbox, so what was said of its host, network and image is not used.")
		}
		a.Profile, a.Answers = "T2", Answers{tools.Name: "none"}
	} else if err := a.contain(r); err != nil {
		return nil, err
	}
	a.RuledOut = []Combination{
		{"T2 with H1, H2 or H3", "A sandbox is pointless for a model without tools.", "It runs, with a notice, since a scorer may run code in it.", false},
		{"H0 with N1 or N2", "Without a sandbox, nothing can limit the network.", "It is refused when it is required.", false},
		{"H1 with N1", "Docker Compose has no allowlist of domains.", "It works, since Paddock's own gateway enforces the list.", a.levels.H == 1 && a.levels.N == 1},
	}
	return a, nil
}

// explain adds the reason for the answer to q, and returns its level.
func (a *Advice) explain(axis string, q Question) int {
	choice, _ := q.Choose(a.Answers[q.Name]) // Settle has checked it
	a.Reasons = append(a.Reasons, Reason{fmt.Sprint(axis, choice.level), choice.reason})
	return choice.level
}

// contain advises on the sandbox of a model that has tools.
func (a *Advice) contain(r Request) (err error) {
	a.levels.H = a.explain("H", host)
	a.levels.N = a.explain("N", network)
	a.Profile = a.levels.String()
	a.Backends = map[int][]string{1: {"docker", "embedded"}, 2: {"kubernetes"}, 3: {"proxmox"}}[a.levels.H]
	switch list, _ := allowlist.ParseList(r.Allow); {
	case a.levels.N == 0:
		a.allow = []string{"*"}
	case len(list) > 0:
		a.allow = list.Strings()
	case a.levels.N == 1:
		a.allow = []string{placeholder}
		a.Notes = append(a.Notes, "No host was named, so a starter lists only "+placeholder+". Name yours with --allow.")
	}
	a.Notes = append(a.Notes, "A tool that runs in the evaluation's own process, or at the model's provider, is outside the sandbox at every level.")
	a.image, err = checkImage(r.Image, a.levels.H == 3)
	return err
}
