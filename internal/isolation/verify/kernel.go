package verify

import (
	"cmp"
	"fmt"
	"slices"

	"paddock/internal/backendkit/verifiable"
)

// A boundary says whose kernel a box has. The values are stored in audit logs.
type boundary string

const (
	boundaryShared  boundary = "shared"
	boundaryGVisor  boundary = "gvisor"
	boundaryVM      boundary = "vm"
	boundaryUnknown boundary = "unknown"
)

func (b boundary) ownKernel() bool { return b == boundaryGVisor || b == boundaryVM }

func (b boundary) describe(release string) string {
	switch b {
	case boundaryShared:
		return fmt.Sprintf("the box shares the host's kernel (Linux %.60s)", release)
	case boundaryGVisor:
		return fmt.Sprintf("the box has a gVisor kernel of its own (%.60s)", release)
	case boundaryVM:
		return fmt.Sprintf("the box has a kernel of its own in a virtual machine (Linux %.60s)", release)
	}
	return fmt.Sprintf("nothing shows whose kernel the box has (Linux %.60s)", release)
}

// hostSurvey returns nil if nothing could be run on the box's host.
func (e *evidence) hostSurvey() *survey { return e.placeSurveys[e.Stage.Hosts[e.Name].Place] }

func (e *evidence) findBoundary() boundary {
	s := e.survey
	others := append(slices.Clone(e.neighbourSurveys), e.hostSurvey(), e.placeSurveys[verifiable.ThisProcess])
	differsFromHost := e.hostSurvey().fact("boot") != ""
	looksVirtual := s.fact("hypervisor") == "true" || s.fact("vendor") == "QEMU"
	switch {
	case s.isGVisor():
		return boundaryGVisor
	case slices.ContainsFunc(others, s.sameKernel):
		return boundaryShared
	case s.fact("boot") == "":
		return boundaryUnknown
	case differsFromHost, e.Traits.Machines && looksVirtual:
		return boundaryVM
	}
	return boundaryUnknown
}

func (e *evidence) judgeKernel() verdict {
	seen := e.boundary.describe(e.survey.release())
	switch {
	case e.GVisor && e.boundary != boundaryGVisor:
		return failed("gVisor is asked for, but %s; check which program is behind that runtime's name", seen)
	case e.Traits.Machines && e.boundary == boundaryShared:
		return failed("a VM is asked for, but the box has the same kernel as another place (Linux %.60s); check what the server started",
			e.survey.release())
	case e.Traits.Machines && e.boundary == boundaryUnknown:
		return inconclusive("%s", seen)
	case e.boundary == boundaryUnknown:
		return skipped("%s, and the spec asks for none of its own", seen)
	}
	return clean(seen, e.kernelControl())
}

func (e *evidence) kernelControl() control {
	if e.boundary == boundaryGVisor {
		other := cmp.Or(e.hostSurvey(), e.placeSurveys[verifiable.ThisProcess])
		if other.release() == "" || other.isGVisor() {
			return broken("there is no other kernel to tell it from")
		}
		return worked("outside the sandbox, the same file names Linux %.60s", other.release())
	}
	if !e.survey.sameKernel(e.secondSurvey) {
		return broken("the kernel's boot id does not stay the same")
	}
	return worked("two looks from this box gave one boot id, so a kernel that is shared shows as such")
}

// initialNamespaces are the fixed ids that Linux gives its first namespaces of these kinds.
var initialNamespaces = []string{"pid:[4026531836]", "ipc:[4026531839]", "uts:[4026531838]"}

// namespaceKinds is how many kinds of namespace a complete survey has.
const namespaceKinds = 5

func (e *evidence) judgeNamespaces() verdict {
	if e.boundary.ownKernel() {
		return skipped("the box's kernel is its own, and so are all its namespaces")
	}
	var shared []string
	kinds := e.survey.firstFields("namespace")
	c := worked("two looks from this box gave the same ids, so a namespace that is shared shows as such")
	for _, kind := range kinds {
		id := e.survey.value("namespace", kind)
		inSame := func(other *survey) bool { return e.survey.sameKernel(other) && other.value("namespace", kind) == id }
		if slices.Contains(initialNamespaces, id) || inSame(e.hostSurvey()) || slices.ContainsFunc(e.neighbourSurveys, inSame) {
			shared = append(shared, kind)
		} else if !inSame(e.secondSurvey) {
			c = broken("the id of the %.10s namespace does not stay the same", kind)
		}
	}
	if len(shared) > 0 {
		return failed("the box shares namespaces with the host or another sample: %s; %s", firstFew(shared), settingsAdvice)
	}
	if len(kinds) < namespaceKinds {
		c = broken("the box does not show all its namespaces")
	}
	return clean("the box's process, IPC, network, host name and mount namespaces are neither the host's nor a second sample's", c)
}
