package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	nodeLabel = "paddock.test/simulated"
	nodeCount = 20
)

// A fleet plays the kubelet for every simulated node.
type fleet struct {
	client *typed.CoreV1Client
	execs  atomic.Int64
}

// serveNodes prints how many programs were started for each line of input, and ends with that input.
func serveNodes(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("PADDOCK_LAB_ADMIN"))
	if err != nil {
		return err
	}
	config.QPS = -1
	f := &fleet{client: typed.NewForConfigOrDie(config)}
	kubelet := httptest.NewUnstartedServer(http.HandlerFunc(f.exec))
	host := os.Getenv("PADDOCK_LAB_HOST")
	if kubelet.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", host+":0"); err != nil {
		return err
	}
	kubelet.StartTLS()
	defer func() {
		_ = f.client.Nodes().DeleteCollection(ctx, meta.DeleteOptions{}, meta.ListOptions{LabelSelector: nodeLabel})
	}()
	for i := range nodeCount {
		node := &core.Node{ObjectMeta: meta.ObjectMeta{Name: fmt.Sprint("simulated-", i), Labels: map[string]string{nodeLabel: "true"}}}
		if _, err := f.client.Nodes().Create(ctx, node, meta.CreateOptions{}); err != nil {
			return err
		}
		go f.beat(ctx, node.Name, host, kubelet.Listener.Addr().(*net.TCPAddr).Port)
	}
	_, pods := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    new(core.Pod),
		ListerWatcher: cache.NewFilteredListWatchFromClient(f.client.RESTClient(), "pods", "", func(o *meta.ListOptions) { o.LabelSelector = "paddock/run" }),
		Handler:       cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, p any) { go f.tend(ctx, p.(*core.Pod)) }, AddFunc: func(p any) { go f.tend(ctx, p.(*core.Pod)) }},
	})
	go pods.RunWithContext(ctx)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(f.execs.Load())
	}
	return nil
}

func (f *fleet) beat(ctx context.Context, name, host string, port int) {
	const room = `{"pods": "110", "cpu": "64", "memory": "256Gi"}`
	for ; ; time.Sleep(10 * time.Second) {
		_, _ = f.client.Nodes().Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"status": {"capacity": %s, "allocatable": %[1]s,
			"addresses": [{"type": "InternalIP", "address": %q}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}},
			"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, room, host, port, time.Now().Format(time.RFC3339)), meta.PatchOptions{}, "status")
	}
}

func (f *fleet) report(ctx context.Context, namespace, name, status string) {
	_, _ = f.client.Pods(namespace).Patch(ctx, name, types.MergePatchType, []byte(`{"status": `+status+`}`), meta.PatchOptions{}, "status")
}

func (f *fleet) tend(ctx context.Context, p *core.Pod) {
	switch {
	case p.Spec.NodeSelector[nodeLabel] == "" || p.Spec.NodeName == "":
	case p.DeletionTimestamp != nil:
		_ = f.client.Pods(p.Namespace).Delete(ctx, p.Name, meta.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	case p.Status.PodIP == "":
		list := "initContainerStatuses"
		if p.Spec.InitContainers == nil {
			list = "containerStatuses"
		}
		f.report(ctx, p.Namespace, p.Name, `{"podIP": "192.0.2.9", "hostIP": "192.0.2.1", "`+list+`": [{"name": "paddock-helper", "state": {"running": {}}}]}`)
	}
}
