package yamlfile

import "paddock/spec"

// Own reads x-paddock in a Helm values file, whose allowlist has keys of its own.
func Own(own Object, to *spec.Spec) {
	to.Profile, to.Cold = own.Get("profile").Text(), !own.Get("warm").Switch(true)
	Tooling(own, to)
	own.Close()
}

// Tooling reads what x-paddock permits at T1. A key that is left empty permits nothing.
func Tooling(own Object, to *spec.Spec) {
	if tools := own.Get("tools"); own.Has("tools") {
		to.Tools = words(tools)
	}
	rules := own.Get("commands").List()
	if own.Has("commands") {
		to.Commands = [][]string{}
	}
	for _, rule := range rules {
		if _, isList := rule.Data.([]any); isList {
			to.Commands = append(to.Commands, words(rule))
		} else {
			rule.Refuse(`each command is a list of its own, as in [[objdump, -d, "*"]]`)
		}
	}
}

// words takes no numbers, since YAML would change 010 or 1.10.
func words(list Value) []string {
	texts := []string{}
	for _, item := range list.List() {
		text, isText := item.Data.(string)
		if !isText {
			item.Refuse("%v is not text; put it in quotes", item.Data)
		}
		texts = append(texts, text)
	}
	return texts
}
