//go:build linux

package embedded

func (p *plan) Images() (ids string) {
	for _, b := range p.spec.Boxes {
		ids += p.images[b.Name].ID + " "
	}
	return ids
}
