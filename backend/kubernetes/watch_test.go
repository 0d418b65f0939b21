package kubernetes

import (
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAPodWithATakenNameLeavesTheFirstWatched(t *testing.T) {
	r := new(clusterRun)
	track := func() *pod {
		return r.track(&object{manifest: &core.Pod{ObjectMeta: meta.ObjectMeta{Name: "fixed"}}}, "")
	}
	first := track()
	second := track()
	if watched, _ := r.pods.Load("fixed"); first == nil || second != nil || watched != first {
		t.Errorf("got the pods %p and %p, and %p is watched", first, second, watched)
	}
}
