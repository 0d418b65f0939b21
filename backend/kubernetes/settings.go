package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
)

// settings are Options with the environment and the defaults filled in.
type settings struct {
	Options
	kubeconfigs     []string // in place of the usual ones
	requests        core.ResourceList
	leaseLabels     map[string]string
	createNamespace bool

	// wrap, if it is set, sees every request.
	wrap func(http.RoundTripper) http.RoundTripper
	// probeTime is how long a policy may take to come into force.
	probeTime time.Duration
	// autoscalerTime is how long an autoscaler gets to offer a node that the cluster lacks.
	autoscalerTime time.Duration
}

const clusterDefault = "CLUSTER_DEFAULT"

func readSettings(o Options) (*settings, error) {
	s := &settings{Options: o, requests: core.ResourceList{}, probeTime: 30 * time.Second, autoscalerTime: 20 * time.Second}
	for _, text := range []struct {
		to              *string
		variable, usual string
	}{
		{&s.Context, "PADDOCK_K8S_CONTEXT", ""}, {&s.Namespace, "PADDOCK_K8S_NAMESPACE", os.Getenv("INSPECT_K8S_DEFAULT_NAMESPACE")},
		{&s.HelperImage, "PADDOCK_K8S_HELPER_IMAGE", "busybox:1.37"}, {&s.RuntimeClass, "PADDOCK_K8S_RUNTIME_CLASS", "gvisor"},
		{&s.StorageClass, "PADDOCK_K8S_STORAGE_CLASS", ""}, {&s.Requests, "PADDOCK_K8S_REQUESTS", ""},
		{&s.Registry, "PADDOCK_K8S_REGISTRY", ""}, {&s.Proxy, "PADDOCK_K8S_PROXY", ""}, {&s.PullPolicy, "PADDOCK_K8S_PULL_POLICY", ""},
	} {
		*text.to = cmp.Or(*text.to, os.Getenv(text.variable), text.usual)
	}
	var problems []error
	wrong := func(variable, fix string) {
		problems = append(problems, fmt.Errorf("%s is %q; set it to %s", variable, os.Getenv(variable), fix))
	}
	flag := func(variable string) bool {
		text := strings.ToLower(os.Getenv(variable))
		on := slices.Contains([]string{"1", "true", "yes", "y"}, text)
		if !on && !slices.Contains([]string{"", "0", "false", "no", "n"}, text) {
			wrong(variable, "true or false")
		}
		return on
	}
	seconds := func(variable string, least, usual int) time.Duration {
		n, err := strconv.ParseInt(cmp.Or(os.Getenv(variable), strconv.Itoa(usual)), 10, 32)
		if err != nil || n < int64(least) {
			wrong(variable, fmt.Sprintf("a whole number of seconds, at least %d", least))
		}
		return time.Duration(n) * time.Second
	}
	s.AllowNode, s.createNamespace = flag("PADDOCK_K8S_ALLOW_NODE") || s.AllowNode, flag("INSPECT_HELM_CREATE_NAMESPACE")
	s.Lease, s.StartTime = cmp.Or(s.Lease, seconds("PADDOCK_K8S_LEASE", 10, 900)), cmp.Or(s.StartTime, seconds("INSPECT_HELM_TIMEOUT", 1, 600))

	if !slices.Contains([]string{"", "Always", "IfNotPresent", "Never"}, s.PullPolicy) {
		wrong("PADDOCK_K8S_PULL_POLICY", "Always, IfNotPresent or Never")
	}
	var err error
	if s.leaseLabels, err = labels.ConvertSelectorToLabelsMap(os.Getenv("INSPECT_HELM_LABELS")); err != nil {
		wrong("INSPECT_HELM_LABELS", "labels such as team=evals,owner=ci")
	}
	for item := range strings.FieldsFuncSeq(s.Requests, func(r rune) bool { return r == ',' }) {
		name, text, _ := strings.Cut(strings.TrimSpace(item), "=")
		amount, err := resource.ParseQuantity(text)
		if s.requests[core.ResourceName(name)] = amount; err != nil || amount.Sign() <= 0 || name != "cpu" && name != "memory" {
			problems = append(problems, fmt.Errorf("PADDOCK_K8S_REQUESTS has %q; set it to amounts such as cpu=100m,memory=256Mi", item))
		}
	}
	return s, errors.Join(problems...)
}
