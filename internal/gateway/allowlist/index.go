package allowlist

import "strings"

// An Index finds the rules of a long list that bear on one rule, without looking at the rest.
type Index struct {
	has map[Rule]bool
	// byDomain has each rule under the whole labels at its end. Ranges and "*" are under "".
	byDomain map[string]List
}

// NewIndex indexes a list.
func NewIndex(list List) Index {
	index := Index{has: map[Rule]bool{}, byDomain: map[string]List{}}
	for _, r := range list {
		domain := r.pattern
		if star := strings.LastIndexByte(domain, '*'); star >= 0 {
			_, domain, _ = strings.Cut(domain[star:], ".")
		}
		index.has[r] = true
		index.byDomain[domain] = append(index.byDomain[domain], r)
	}
	return index
}

// Relevant returns a part of the list that contains r exactly when the whole list does.
func (index Index) Relevant(r Rule) List {
	if index.has[r] {
		return List{r}
	}
	relevant := index.byDomain[""].Touching(r)
	for domain := r.pattern; domain != ""; _, domain, _ = strings.Cut(domain, ".") {
		relevant = append(relevant, index.byDomain[domain].Touching(r)...)
	}
	return relevant
}
