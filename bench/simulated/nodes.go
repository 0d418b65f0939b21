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

	"paddock/internal/util/retry"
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

// serveNodes runs the nodes until its input ends. For each line of input, it prints how many programs have been started.
func serveNodes(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("PADDOCK_LAB_ADMIN"))
	if err != nil {
		return err
	}
	config.QPS = -1
	f := &fleet{client: typed.NewForConfigOrDie(config)}
	kubelet := httptest.NewUnstartedServer(http.HandlerFunc(f.serveExec))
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
		go f.sendHeartbeats(ctx, node.Name, host, kubelet.Listener.Addr().(*net.TCPAddr).Port)
	}
	go f.watchPods(ctx)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(f.execs.Load())
	}
	return nil
}

// sendHeartbeats keeps a node ready, and says where its kubelet listens.
func (f *fleet) sendHeartbeats(ctx context.Context, name, host string, port int) {
	const capacity = `{"pods": "110", "cpu": "64", "memory": "256Gi"}`
	const status = `{"status": {
		"capacity": %s,
		"allocatable": %[1]s,
		"addresses": [{"type": "InternalIP", "address": %q}],
		"daemonEndpoints": {"kubeletEndpoint": {"Port": %d}},
		"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`
	for {
		patch := fmt.Appendf(nil, status, capacity, host, port, time.Now().Format(time.RFC3339))
		_, _ = f.client.Nodes().Patch(ctx, name, types.MergePatchType, patch, meta.PatchOptions{}, "status")
		if retry.Sleep(ctx, 10*time.Second) != nil {
			return
		}
	}
}

func (f *fleet) watchPods(ctx context.Context) {
	selectPaddocks := func(o *meta.ListOptions) { o.LabelSelector = "paddock/run" }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    new(core.Pod),
		ListerWatcher: cache.NewFilteredListWatchFromClient(f.client.RESTClient(), "pods", "", selectPaddocks),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(p any) { go f.syncPod(ctx, p.(*core.Pod)) },
			UpdateFunc: func(_, p any) { go f.syncPod(ctx, p.(*core.Pod)) },
		},
	})
	informer.RunWithContext(ctx)
}

// syncPod starts the helper of a new pod on a simulated node, or completes the deletion of one.
func (f *fleet) syncPod(ctx context.Context, p *core.Pod) {
	if p.Spec.NodeSelector[nodeLabel] == "" || p.Spec.NodeName == "" {
		return
	}
	switch {
	case p.DeletionTimestamp != nil:
		_ = f.client.Pods(p.Namespace).Delete(ctx, p.Name, meta.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	case p.Status.PodIP == "":
		list := "initContainerStatuses"
		if p.Spec.InitContainers == nil {
			list = "containerStatuses"
		}
		status := fmt.Sprintf(`{"podIP": "192.0.2.9", "hostIP": "192.0.2.1", %q: [%s]}`, list, runningContainer("paddock-helper"))
		f.patchStatus(ctx, p.Namespace, p.Name, status)
	}
}

// runningContainer returns a container's status, as JSON.
func runningContainer(name string) string {
	return fmt.Sprintf(`{"name": %q, "state": {"running": {}}}`, name)
}

func (f *fleet) patchStatus(ctx context.Context, namespace, pod, status string) {
	patch := []byte(`{"status": ` + status + `}`)
	_, _ = f.client.Pods(namespace).Patch(ctx, pod, types.MergePatchType, patch, meta.PatchOptions{}, "status")
}
