package docker

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"paddock/internal/backendkit/container"
	"paddock/spec/compose"
)

// settings flattens what the engine holds about a container, without what is
// empty, and with the parts of names that differ by project taken out.
func settings(t *testing.T, container, prefix string) map[string]string {
	var found []struct {
		Config, HostConfig any
		Mounts             []struct {
			Type, Destination, Source string
			RW                        bool
		}
		NetworkSettings struct {
			Networks map[string]struct {
				Aliases    []string
				IPAMConfig *struct{ IPv4Address string }
			}
		}
	}
	text := regexp.MustCompile(prefix+`[-_]`).ReplaceAllString(cli(t, nil, "inspect", container), "")
	must(t, json.Unmarshal([]byte(regexp.MustCompile(`container:[\w-]+`).ReplaceAllString(text, "container")), &found))
	c, flat := found[0], map[string]string{}
	var flatten func(key string, value any)
	flatten = func(key string, value any) {
		switch v := value.(type) {
		case map[string]any:
			for name, inner := range v {
				flatten(key+"."+name, inner)
			}
		case []any:
			var items []string
			for _, item := range v {
				items = append(items, strings.TrimPrefix(fmt.Sprint(item), "CAP_"))
			}
			if !strings.HasSuffix(key, "Cmd") && !strings.HasSuffix(key, "Entrypoint") {
				slices.Sort(items)
			}
			flatten(key, strings.Join(items, "|"))
		default:
			if v != nil && !reflect.ValueOf(v).IsZero() {
				flat[key] = fmt.Sprint(v)
			}
		}
	}
	flatten("Config", c.Config)
	// Paddock starts the main command through an entrypoint of its own, so only the whole command is compared.
	main := strings.Trim(flat["Config.Entrypoint"]+"|"+flat["Config.Cmd"], "|")
	flat["Config.Cmd"] = ownEntrypoint.ReplaceAllString(main, "")
	delete(flat, "Config.Entrypoint")
	flatten("HostConfig", c.HostConfig)
	for _, m := range c.Mounts {
		if m.Type != "bind" || strings.Contains(m.Source, "/volumes/") || strings.HasPrefix(m.Destination, "/run/secrets") {
			m.Source = ""
		}
		if m.Type != "tmpfs" {
			flat["Mount"+m.Destination] = fmt.Sprint(m.Type, m.Source, m.RW)
		}
	}
	for name, n := range c.NetworkSettings.Networks {
		// The engine adds the id, and Compose the container's own name.
		aliases := slices.DeleteFunc(n.Aliases, regexp.MustCompile(`^[0-9a-f]{12}$|-1$`).MatchString)
		flat["Network."+name] = fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(aliases))))
		if n.IPAMConfig != nil {
			flatten("Address."+name, n.IPAMConfig.IPv4Address)
		}
	}
	if regexp.MustCompile(`^[0-9a-f]{12}$`).MatchString(flat["Config.Hostname"]) {
		delete(flat, "Config.Hostname")
	}
	return flat
}

var ownEntrypoint = regexp.MustCompile(`^` + regexp.QuoteMeta(entrypointPath) + `\|\.\w+\|`)

// documented matches the differences that docs/docker.md lists, then those of
// form only: mounts are compared as the engine resolved them.
var documented = regexp.MustCompile(`^(Config\.(Image|Labels\.(paddock|com\.docker\.compose)\..*|Healthcheck\..*|StopTimeout|StopSignal|ExposedPorts.*)` +
	`|HostConfig\.(LogConfig\..*|PortBindings\..*)|Mount/\.paddock` +
	`|Config\.(Attach.*|Volumes.*)|HostConfig\.(Binds|Mounts))$`)

func TestSettingsEqualThoseOfDockerCompose(t *testing.T) {
	inLab(t)
	files, _ := filepath.Glob("testdata/*.yaml")
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			s, err := compose.Load(t.Context(), compose.Source{Path: file, Env: map[string]string{"PADDOCK_BACKEND": os.Getenv("PADDOCK_BACKEND")}})
			must(t, err)

			// One after the other, since both want the fixed subnet.
			project := []string{"compose", "--project-name=reference", "--file=" + file}
			down := func() { cli(t, nil, append(project, "down", "--volumes", "--timeout=0")...) }
			defer down()
			cli(t, nil, append(project, "up", "--detach")...)
			theirs := map[string]map[string]string{}
			for _, b := range s.Boxes {
				theirs[b.Name] = settings(t, cli(t, nil, append(project, "ps", "--all", "--quiet", b.Name)...), "reference")
			}
			down()

			sandbox := open(t, newRun(t, Options{}), s)
			for i, b := range sandbox.Info().Boxes {
				ours, both := settings(t, b.Container, "paddock-"+sandbox.ID()), maps.Clone(theirs[b.Name])
				if !s.Online(&s.Boxes[i]) && ours["HostConfig.Dns"] == "127.0.0.1" {
					delete(ours, "HostConfig.Dns") // documented too
				}
				for _, key := range []string{"HostConfig.Memory", "HostConfig.MemorySwap", "HostConfig.PidsLimit", "HostConfig.Ulimits"} {
					if both[key] == "" && (key != "HostConfig.Ulimits" || container.IsGVisor(s.Boxes[i].Security.Runtime)) {
						delete(ours, key) // and the default limits
					}
				}
				if limit, _ := strconv.ParseInt(ours["HostConfig.PidsLimit"], 10, 64); limit > 0 {
					if extra := limit - s.Boxes[i].Limits.Processes; extra > 0 && extra <= container.GuestRoom {
						ours["HostConfig.PidsLimit"] = fmt.Sprint(limit - extra) // the guest's threads are exempt
					}
				}
				maps.Copy(both, ours)
				for _, key := range slices.Sorted(maps.Keys(both)) {
					// Paddock chooses an address where the file does not.
					if chosen := strings.HasPrefix(key, "Address.") && theirs[b.Name][key] == ""; !chosen && !documented.MatchString(key) {
						want(t, b.Name+": "+key, ours[key], theirs[b.Name][key])
					}
				}
				if len(ours) < 15 {
					t.Errorf("only %d settings were compared", len(ours))
				}
			}
		})
	}
}
