package values

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/internal/config/yamlfile"
)

type (
	value  = yamlfile.Value
	object = yamlfile.Object
)

const unknownKey = "the chart has no such key, or only a cluster can honour it; check its spelling, or remove it"

// readQuantity reads an amount in the notation of Kubernetes. A missing value is zero.
func readQuantity(v value) *resource.Quantity {
	q, err := resource.ParseQuantity(v.Text())
	if v.Data != nil && (err != nil || q.Sign() < 0) {
		v.Refuse("%q is not a quantity; write one such as 500m, 2 or 512Mi", v.Text())
		return new(resource.Quantity)
	}
	return &q
}

// refuseClusterKeys refuses each of the named keys that is stated. It is for use within offCluster.
func refuseClusterKeys(o object, names ...string) {
	for _, name := range names {
		if v := o.Get(name); v.Stated() {
			v.Refuse("only a Kubernetes cluster can honour this; remove it to run the file here")
		}
	}
}
