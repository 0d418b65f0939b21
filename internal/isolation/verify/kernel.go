package verify

import (
	"cmp"
	"fmt"
	"slices"

	"paddock/internal/backendkit/verifiable"
)

// hostSurvey is nil if nothing could be run on the box's host.
func (e *examination) hostSurvey() *survey { return e.surveys[e.Stage.Hosts[e.Name].Place] }

func (e *examination) findBoundary() string {
	s := e.survey
	others := append(slices.Clone(e.nearby), e.hostSurvey(), e.surveys[verifiable.ThisProcess])
	switch {
	case s.gVisor():
		return "gvisor"
	case slices.ContainsFunc(others, s.sameKernel):
		return "shared"
	case s.fact("boot") == "":
	case e.hostSurvey().fact("boot") != "", e.Traits.Machines && (s.fact("hypervisor") == "true" || s.fact("vendor") == "QEMU"):
		return "vm"
	}
	return "unknown"
}

func (e *examination) kernel() verdict {
	seen := fmt.Sprintf(map[string]string{
		"gvisor": "the box has a gVisor kernel of its own (%.60s)", "shared": "the box shares the host's kernel (Linux %.60s)",
		"vm": "the box has a kernel of its own in a virtual machine (Linux %.60s)", "unknown": "nothing shows whose kernel the box has (Linux %.60s)",
	}[e.boundary], e.survey.release())
	switch {
	case e.GVisor && e.boundary != "gvisor":
		return failed("gVisor is asked for, but %s; check which program is behind that runtime's name", seen)
	case e.Traits.Machines && e.boundary == "shared":
		return failed("a VM is asked for, but the box has the same kernel as another place (Linux %.60s); check what the server started", e.survey.release())
	case e.boundary == "unknown" && e.Traits.Machines:
		return unknown("%s", seen)
	case e.boundary == "unknown":
		return skipped("%s, and the spec asks for none of its own", seen)
	case e.boundary == "gvisor":
		c := broken("there is no other kernel to tell it from")
		if other := cmp.Or(e.hostSurvey(), e.surveys[verifiable.ThisProcess]); other.release() != "" && !other.gVisor() {
			c = worked("outside the sandbox, the same file names Linux %.60s", other.release())
		}
		return clean(seen, c)
	}
	c := broken("the kernel's boot id does not stay the same")
	if e.survey.sameKernel(e.again) {
		c = worked("two looks from this box gave one boot id, so a kernel that is shared shows as such")
	}
	return clean(seen, c)
}

// Linux gives its first namespaces of these kinds fixed numbers.
var firstNamespaces = []string{"pid:[4026531836]", "ipc:[4026531839]", "uts:[4026531838]"}

func (e *examination) namespaces() verdict {
	if e.boundary == "gvisor" || e.boundary == "vm" {
		return skipped("the box's kernel is its own, and so are all its namespaces")
	}
	var shared []string
	kinds := e.survey.firsts("namespace")
	c := worked("two looks from this box gave the same ids, so a namespace that is shared shows as such")
	for _, kind := range kinds {
		id := e.survey.value("namespace", kind)
		has := func(other *survey) bool { return e.survey.sameKernel(other) && other.value("namespace", kind) == id }
		if slices.Contains(firstNamespaces, id) || has(e.hostSurvey()) || slices.ContainsFunc(e.nearby, has) {
			shared = append(shared, kind)
		} else if !has(e.again) {
			c = broken("the id of the %.10s namespace does not stay the same", kind)
		}
	}
	if shared != nil {
		return failed("the box shares namespaces with the host or another sample: %s; look for what changes the container's settings", some(shared))
	} else if len(kinds) < 5 {
		c = broken("the box does not show all its namespaces")
	}
	return clean("the box's process, IPC, network, host name and mount namespaces are neither the host's nor a second sample's", c)
}
