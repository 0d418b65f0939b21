package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that name it
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"paddock/internal/util/once"
)

// A cluster is one namespace, as one kubeconfig context reaches it.
type cluster struct {
	*settings
	context, namespace string
	config             *rest.Config
	client             *rest.RESTClient
	// answered is set once the API server has. Until then, silence is more likely a wrong address than an outage.
	answered atomic.Bool

	kinds      once.Map[[]meta.APIResource] // by API version
	canary     once.Map[string]
	identities once.Map[identity]
	// deliveries bounds the programs on their way to pods.
	deliveries chan struct{}
	// curiosity bounds the requests that only ask why a pod is slow.
	curiosity *rate.Limiter
}

func (s *settings) loader(context string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = s.Kubeconfig, nil, false
	if s.kubeconfigs != nil {
		rules.Precedence = s.kubeconfigs
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
}

func (s *settings) findKubeconfig() error {
	config, err := s.loader("").RawConfig()
	if err != nil {
		return fmt.Errorf("reading the kubeconfig: %w", err)
	} else if len(config.Contexts) == 0 && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return errors.New("there is no kubeconfig, and this is not a pod; set KUBECONFIG to a cluster's")
	}
	return nil
}

// connect returns the cluster of a context, or of the default one.
func (k *kubernetes) connect(ctx context.Context, name string) (*cluster, error) {
	s, err := k.settings()
	if err != nil {
		return nil, err
	}
	name = cmp.Or(name, s.Context)
	return k.clusters.Get(ctx, name, func() (*cluster, error) { return s.connect(name, s.Namespace) })
}

func (s *settings) connect(name, namespace string) (c *cluster, err error) {
	loader := s.loader(name)
	raw, _ := loader.RawConfig()
	c = &cluster{settings: s, context: cmp.Or(name, raw.CurrentContext), namespace: namespace, deliveries: make(chan struct{}, 32), curiosity: rate.NewLimiter(1, 10)}
	if name != "" && raw.Contexts[name] == nil {
		return nil, fmt.Errorf("the kubeconfig has no context %q; check the name, or KUBECONFIG", name)
	} else if c.config, err = loader.ClientConfig(); err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	} else if namespace == "" {
		if c.namespace, _, err = loader.Namespace(); err != nil {
			return nil, err
		}
	}
	c.config.APIPath, c.config.GroupVersion, c.config.NegotiatedSerializer = "/api", &core.SchemeGroupVersion, scheme.Codecs.WithoutConversion()
	c.config.QPS, c.config.Burst, c.config.UserAgent, c.config.WarningHandler = 200, 400, "paddock", rest.NoWarnings{}
	c.config.Wrap(s.wrap)
	c.client, err = rest.RESTClientFor(c.config)
	return c, err
}

func (c *cluster) String() string {
	return fmt.Sprintf("namespace %s of context %s", c.namespace, cmp.Or(c.context, "in-cluster"))
}

// serverHost is the API server's name or address. A kubeconfig may give that without a scheme.
func (c *cluster) serverHost() string { return c.client.Get().URL().Hostname() }

// quiet keeps client-go's own log off the user's terminal.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, logr.Discard()) }

// requestTime bounds one request.
const requestTime = 30 * time.Second

// send repeats a request, which must be safe to repeat, while the API server is
// busy or away. One that has gone out is seen through even if ctx ends, so that
// a creation cannot land after the removal that follows it.
func (c *cluster) send(ctx context.Context, request *rest.Request) ([]byte, error) {
	begun := time.Now()
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		attempt, cancel := context.WithTimeout(quiet(context.WithoutCancel(ctx)), requestTime)
		result := request.Do(attempt)
		cancel()
		body, _ := result.Raw()
		err := result.Error()
		_, silent := errors.AsType[*url.Error](err)
		if !silent {
			c.answered.Store(true)
		}
		switch patience := patienceFor(err); {
		case silent && !c.answered.Load():
			return nil, fmt.Errorf("cannot reach the API server for %s; check the kubeconfig: %w", c, err)
		case patience > 0 && time.Since(begun) < patience:
		case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
			return nil, &rightsError{err}
		default:
			return body, err
		}
		if !sleep(ctx, pause) {
			return nil, errors.Join(context.Cause(ctx), err)
		}
	}
}

// patienceFor says for how long an error may pass by itself.
func patienceFor(err error) time.Duration {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return 0
	case !answered, status.ErrStatus.Code >= http.StatusInternalServerError, apierrors.IsTooManyRequests(err), apierrors.IsConflict(err):
		return outage
	// A token that has just expired, a server that has not yet read its roles, and a new namespace or quota.
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err) && containsAny(err.Error(), " cannot ", `serviceaccount "default" not found`, "status unknown for quota"):
		return 3 * time.Second
	}
	return 0
}

// A rightsError says that the cluster's roles forbid a request.
type rightsError struct{ error }

func (e *rightsError) Error() string {
	return e.error.Error() + "; grant the Role in docs/kubernetes.md"
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}

// sleep waits for about that long, and reports whether ctx still holds.
func sleep(ctx context.Context, about time.Duration) bool {
	select {
	case <-time.After(about*3/4 + rand.N(about/2)):
		return true
	case <-ctx.Done():
		return false
	}
}
