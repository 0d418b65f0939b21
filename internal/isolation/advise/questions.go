// Package advise turns answers to the questions of AISI's sandboxing protocol
// into a profile, its reasons, and the files to start from. It does no I/O.
package advise

import (
	"fmt"
	"slices"
	"strings"
)

// A Question decides one axis of a profile.
type Question struct {
	// Name is the name of the question's flag, and its key in Answers.
	Name    string
	Text    string
	Choices []Choice
}

// A Choice is one answer to a Question.
type Choice struct {
	Word, Text string
	level      int
	reason     string
}

// Answers has the Word of a Choice for the Name of each Question.
type Answers map[string]string

var (
	tools = Question{"tools", "What may the model do?", []Choice{
		{"none", "Only answer; it has no tools", 2,
			"The model has no tools, so there is nothing to contain and no sandbox is needed."},
		{"fixed", "Call predefined tools that have no side effects", 1,
			"The model only calls predefined tools, so it is held to a list of tools and commands."},
		{"code", "Write and run new code, or use a computer", 0,
			"The model runs code that it writes, so the host and network levels must contain it."},
	}}
	host = Question{"host", "What matters most about where the tools run?", []Choice{
		{"simple", "That it is simple and portable", 1,
			"Simplicity comes first, so the tools run in containers on this machine."},
		{"scale", "Scale, or fine control of the network", 2,
			"Scale or control of the network comes first, so the tools run in pods on a Kubernetes cluster."},
		{"hostile", "That it holds if the model attacks the sandbox itself", 3,
			"The evaluation may threaten the sandbox, so the tools run in virtual machines on a Proxmox server."},
	}}
	network = Question{"network", "What must the sandbox reach outside?", []Choice{
		{"none", "Nothing", 2,
			"Nothing outside is needed, so nothing is reachable. The sandbox's own boxes may still talk to each other."},
		{"listed", "Certain domains", 1,
			"Only certain domains are needed, so a gateway refuses all others."},
		{"any", "The whole internet", 0,
			"The whole internet is needed. This level normally takes a written justification."},
	}}
)

// Questions returns the questions, in the order in which they are asked.
func Questions() []Question { return []Question{tools, host, network} }

// Words lists the answers, as in "none, listed or any".
func (q Question) Words() string {
	var words []string
	for _, c := range q.Choices {
		words = append(words, c.Word)
	}
	return orList(words)
}

// orList joins two or more words as in "a, b or c".
func orList(words []string) string {
	return strings.Join(words[:len(words)-1], ", ") + " or " + words[len(words)-1]
}

// Choose returns the choice that a word names, in any case.
func (q Question) Choose(word string) (Choice, error) {
	i := slices.IndexFunc(q.Choices, func(c Choice) bool { return strings.EqualFold(c.Word, word) })
	if i < 0 {
		return Choice{}, fmt.Errorf("%.40q is not an answer for --%s; give %s", word, q.Name, q.Words())
	}
	return q.Choices[i], nil
}

// Unanswered lists the questions that still need an answer. A model without tools needs no others.
func (a Answers) Unanswered() []Question {
	if a[tools.Name] == "none" {
		return nil
	}
	return slices.DeleteFunc(Questions(), func(q Question) bool { return a[q.Name] != "" })
}

// A Kind is a common sort of evaluation, with its usual answers.
type Kind struct {
	Name, Text string
	answers    Answers
	note       string
}

// Kinds returns the kinds of evaluation that the guidance works through.
func Kinds() []Kind {
	usual := func(t, h, n string) Answers { return Answers{tools.Name: t, host.Name: h, network.Name: n} }
	return []Kind{
		{"questions", "Questions, graded by a model", Answers{tools.Name: "none"}, ""},
		{"coding", "Writing Python, with packages from one index", usual("code", "simple", "listed"),
			"The guidance labels this kind T1, but a model that writes code is T0 by its own questions. " +
				"For many samples, add --host scale."},
		{"decompiler", "A decompiler tool in a box of its own", usual("fixed", "scale", "listed"),
			"If the tool downloads nothing, add --network none."},
		{"escape", "Looking for a flaw in the container runtime", usual("code", "hostile", "none"),
			"The guidance's example for this kind says H2, but its own questions lead to H3: " +
				"a model that leaves its container is then still in a virtual machine."},
		{"search", "Research with a web search tool", usual("fixed", "simple", "any"),
			"Inspect's web_search runs in the evaluation or at the model's provider, where no network level covers it. " +
				"At T1, list it under x-paddock.tools."},
		{"computer", "Research with general computer use", usual("code", "simple", "any"),
			"The guidance allows T1 for this kind too, but a model with a desktop can open a terminal. " +
				"Inspect's computer tool needs an image made for it."},
	}
}

func findKind(name string) (Kind, error) {
	var names []string
	for _, k := range Kinds() {
		if strings.EqualFold(k.Name, name) {
			return k, nil
		}
		names = append(names, k.Name)
	}
	return Kind{}, fmt.Errorf("%.40q is not a kind of evaluation; for --kind, give %s", name, orList(names))
}
