package proxmox

import (
	"crypto/sha256"
	"encoding/base32"
	"regexp"
	"strings"
)

const (
	// markVersion begins the mark in a VM's description, a VNet's alias and a rule's comment.
	markVersion = "paddock-v1"
	// ownTag is on every VM of a sandbox.
	ownTag = "paddock"
)

// A mark says whose something is. Without a sandbox it stands for the whole run.
type mark struct{ run, sandbox string }

func (m mark) text(more ...string) string {
	return strings.Join(append([]string{markVersion, m.run, m.sandbox}, more...), " ")
}

// parseMark returns the zero mark for text that is not ours.
func parseMark(text string) (m mark, more []string) {
	if words := strings.Fields(text); len(words) >= 3 && words[0] == markVersion {
		return mark{words[1], words[2]}, words[3:]
	}
	return mark{}, nil
}

// covers reports whether text has this mark. The zero mark covers every run's.
func (m mark) covers(text string) bool {
	found, _ := parseMark(text)
	return found != mark{} && (m.run == "" || m.run == found.run) && (m.sandbox == "" || m.sandbox == found.sandbox)
}

// tag is the mark where only a name fits: in a tag, a new VM's name, and a file's.
// A run's is the start of its sandboxes'.
func (m mark) tag() string { return ownTag + "-" + m.run + "-" + m.sandbox }

// short returns letters and digits that follow from the mark. SDN ids have at most 8.
func (m mark) short(length int, more string) string {
	sum := sha256.Sum256([]byte(m.text(more)))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:]))[:length]
}

// zone has no room for a mark, so a zone is known by its VNets or the run's own record.
func (m mark) zone() string { return "q" + m.short(7, "") }

func (m mark) vnet(suffix string) string { return "q" + m.short(7, suffix) }

// zoneForm never decides what is removed.
var zoneForm = regexp.MustCompile(`^q[a-z2-7]{7}$`)
