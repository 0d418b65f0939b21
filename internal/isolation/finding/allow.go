package finding

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// The most addresses, as bits of a prefix, and ports that a rule has before it is broad.
const (
	narrowBits  = 24
	narrowPorts = 100
)

func words(list string) *regexp.Regexp {
	return regexp.MustCompile(`(^|[.-])(` + strings.Join(strings.Fields(list), "|") + `)\d*[.-]`)
}

// shapes are the words in the names of services that take data from anybody.
var shapes = []struct {
	what  string
	words *regexp.Regexp
}{
	{"a code host, which takes pushes", words(`git gist github gitlab gitea gitee forgejo bitbucket codeberg sourceforge`)},
	{"object storage or a file share", words(`s3 r2 oss storage objectstorage blob buckets? minio backblazeb digitaloceanspaces wasabisys drive onedrive sharepoint dropbox(api)? uploads? transfer wetransfer gofile catbox`)},
	{"a paste site", words(`[a-z]*paste[a-z]* hastebin termbin privatebin rentry`)},
	{"a webhook or chat service", words(`webhooks? hooks? requestbin requestcatcher httpbin pipedream beeceptor ntfy oast discord(app)? slack telegram`)},
	{"a tunnel or proxy", words(`[a-z]*tunnels? ngrok trycloudflare serveo pinggy tailscale proxy`)},
	{"a resolver, which passes on any name", words(`doh dns`)},
}

// clouds have customers' names at some depth below them.
var clouds = words(`amazonaws googleapis google windows azure aliyuncs cloudflare oraclecloud`)

var uploadPorts = []struct {
	port uint16
	what string
}{{22, "SSH"}, {21, "FTP"}, {25, "mail"}, {465, "mail"}, {587, "mail"}, {853, "DNS over TLS"}, {873, "rsync"}, {1080, "SOCKS"}, {3128, "a proxy"}, {9418, "git"}}

// Allow examines one rule of an allowlist, which is written at the given place.
func Allow(r allowlist.Rule, at spec.Problem) (found []spec.Finding) {
	add := func(when bool, rule Rule, format string, args ...any) {
		if when && !slices.ContainsFunc(found, func(f spec.Finding) bool { return f.Rule == rule.ID }) {
			at.Message = fmt.Sprintf("%q ", r) + fmt.Sprintf(format, args...)
			found = append(found, rule.Of("", at))
		}
	}
	pattern, prefix := r.Hosts()
	wild := strings.Contains(pattern, "*")
	// What is left of a name once its wildcards are gone, and a name that they match.
	_, fixed, _ := strings.Cut(pattern[max(strings.LastIndexByte(pattern, '*'), 0):], ".")
	suffix, icann := publicsuffix.PublicSuffix(strings.ReplaceAll(pattern, "*", "w"))
	hosted := !icann && strings.Contains(suffix, ".")
	anybody := r.Anywhere() || wild && (hosted && len(suffix) >= len(fixed) || clouds.MatchString(fixed) && strings.Count(fixed, ".") == 1)

	add(r.Anywhere(), BroadAllow, "is every public host")
	add(anybody, BroadAllow, "matches names that anybody can get")
	add(prefix.IsValid() && prefix.Bits() < narrowBits, BroadAllow, "is %d addresses, whose names are not checked", uint64(1)<<(32-max(prefix.Bits(), 0)))
	add(r.Ports() > narrowPorts, BroadAllow, "is %d ports", r.Ports())

	add(anybody, UploadAllow, "can lead to a server of the agent's choosing")
	for _, shape := range shapes {
		add(shape.words.MatchString(pattern), UploadAllow, "looks like %s, so data can leave through it", shape.what)
	}
	add(hosted, UploadAllow, "is on %s, where anybody can publish or run a site", suffix)
	for _, p := range uploadPorts {
		add(r.HasPort(p.port), UploadAllow, "includes port %d (%s), so data can leave through it", p.port, p.what)
	}
	return found
}
