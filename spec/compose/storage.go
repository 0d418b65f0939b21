package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/internal/isolation/finding"
	"paddock/spec"
)

func (t *translator) readStorage(b *spec.Box, s types.ServiceConfig) {
	for _, entry := range s.Tmpfs {
		target, options, _ := strings.Cut(entry, ":")
		b.Mounts = append(b.Mounts, spec.Mount{
			Kind: spec.MountTmpfs, Target: target,
			Options: strings.FieldsFunc(options, func(r rune) bool { return r == ',' }),
		})
	}
	for _, v := range s.Volumes {
		m := spec.Mount{Kind: spec.MountKind(v.Type), Source: v.Source, Target: v.Target, ReadOnly: v.ReadOnly}
		switch m.Kind {
		case spec.MountBind:
		case spec.MountVolume:
			m.NoCopy = v.Volume != nil && v.Volume.NoCopy
		case spec.MountTmpfs:
			if v.Tmpfs != nil && v.Tmpfs.Size > 0 {
				m.Options = append(m.Options, fmt.Sprintf("size=%d", v.Tmpfs.Size))
			}
			if v.Tmpfs != nil && v.Tmpfs.Mode > 0 {
				m.Options = append(m.Options, fmt.Sprintf("mode=%o", v.Tmpfs.Mode))
			}
		default:
			t.refuse(b.Key("volumes"), "a mount of type %s is not supported; use bind, volume or tmpfs", v.Type)
			continue
		}
		b.Mounts = append(b.Mounts, m)
	}
	for _, ref := range s.Secrets {
		t.readFile(b, secretFiles, types.FileReferenceConfig(ref), types.FileObjectConfig(t.project.Secrets[ref.Source]))
	}
	for _, ref := range s.Configs {
		t.readFile(b, configFiles, types.FileReferenceConfig(ref), types.FileObjectConfig(t.project.Configs[ref.Source]))
	}
}

// A fileKind holds what differs between secrets and configs.
type fileKind struct {
	key  string       // The key in a compose file.
	dir  string       // The directory in the box that a relative target starts from.
	rule finding.Rule // The finding for a copy of the host's file.
	// mayBeAbsent says that a missing file stops a start, but not a rating.
	mayBeAbsent bool
}

var (
	secretFiles = fileKind{key: "secrets", dir: "/run/secrets", rule: finding.HostSecret, mayBeAbsent: true}
	configFiles = fileKind{key: "configs", dir: "/", rule: finding.HostMount}
)

// readFile copies a secret or config into the spec, so that no backend needs a
// file system shared with the host.
func (t *translator) readFile(b *spec.Box, kind fileKind, ref types.FileReferenceConfig, from types.FileObjectConfig) {
	f := spec.File{Path: cmp.Or(ref.Target, ref.Source), Content: []byte(from.Content), Mode: 0o444}
	if !path.IsAbs(f.Path) {
		f.Path = path.Join(kind.dir, f.Path)
	}
	key := joinKey(kind.key, ref.Source)
	switch {
	case from.File != "":
		content, err := yamlfile.ReadFile(from.File)
		f.Content = content
		info, statErr := os.Stat(from.File)
		switch {
		case kind.mayBeAbsent && errors.Is(statErr, fs.ErrNotExist):
			t.recordAbsent(t.Origin.Problem(key+".file", "%v", err))
		case err != nil:
			t.refuse(key+".file", "%v", err)
		case statErr == nil && info.Mode()&0o100 != 0:
			f.Mode = 0o555 // An executable file stays executable.
		}
		t.addFinding(kind.rule, b.Name, t.Origin.Problem(key+".file", "the box gets a copy of the host's file %s", from.File))
	case from.Environment != "":
		value, set := t.project.Environment[from.Environment]
		f.Content = []byte(value)
		if !set {
			t.recordAbsent(t.Origin.Problem(key+".environment", "the variable %s is not set; set it", from.Environment))
		}
		// The name "secrets" looks like a secret's, so a secret is reported as one whatever its variable is called.
		at := t.Origin.Problem(key+".environment", "")
		t.reportVariable(b.Name, variableUse{variable: from.Environment, key: at.Key, line: at.Line, nameInBox: kind.key})
	}
	if ref.Mode != nil {
		f.Mode = uint32(*ref.Mode) & 0o777
	}
	var errUID, errGID error
	f.UID, errUID = strconv.Atoi(cmp.Or(ref.UID, "0"))
	f.GID, errGID = strconv.Atoi(cmp.Or(ref.GID, "0"))
	if errUID != nil || errGID != nil {
		t.refuse(b.Key(kind.key), "uid and gid must be numbers")
	}
	b.Files = append(b.Files, f)
}
