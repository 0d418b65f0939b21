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

func (t *translator) storage(b *spec.Box, s types.ServiceConfig) {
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
		t.file(b, "secrets", "/run/secrets", types.FileReferenceConfig(ref), types.FileObjectConfig(t.project.Secrets[ref.Source]))
	}
	for _, ref := range s.Configs {
		t.file(b, "configs", "/", types.FileReferenceConfig(ref), types.FileObjectConfig(t.project.Configs[ref.Source]))
	}
}

// file copies a secret or config into the spec, so that no backend needs a
// file system shared with the host.
func (t *translator) file(b *spec.Box, kind, folder string, ref types.FileReferenceConfig, from types.FileObjectConfig) {
	f := spec.File{Path: cmp.Or(ref.Target, ref.Source), Content: []byte(from.Content), Mode: 0o444}
	if !path.IsAbs(f.Path) {
		f.Path = path.Join(folder, f.Path)
	}
	key := kind + "." + ref.Source
	switch {
	case from.File != "":
		var err error
		f.Content, err = yamlfile.ReadFile(from.File)
		switch info, statErr := os.Stat(from.File); {
		case kind == "secrets" && errors.Is(statErr, fs.ErrNotExist):
			t.lack(t.Origin.Problem(key+".file", "%v", err))
		case err != nil:
			t.refuse(key+".file", "%v", err)
		case statErr == nil && info.Mode()&0o100 != 0:
			f.Mode = 0o555
		}
		rule := map[string]finding.Rule{"secrets": finding.HostSecret, "configs": finding.HostMount}[kind]
		t.find(rule, b.Name, t.Origin.Problem(key+".file", "the box gets a copy of the host's file %s", from.File))
	case from.Environment != "":
		value, set := t.project.Environment[from.Environment]
		if f.Content = []byte(value); !set {
			t.lack(t.Origin.Problem(key+".environment", "the variable %s is not set; set it", from.Environment))
		}
		at := t.Origin.Problem(key+".environment", "")
		t.passed(b.Name, use{variable: from.Environment, key: at.Key, line: at.Line, as: kind}) // a secret is one by any name
	}
	if ref.Mode != nil {
		f.Mode = uint32(*ref.Mode) & 0o777
	}
	var errUID, errGID error
	f.UID, errUID = strconv.Atoi(cmp.Or(ref.UID, "0"))
	f.GID, errGID = strconv.Atoi(cmp.Or(ref.GID, "0"))
	if errUID != nil || errGID != nil {
		t.refuse(b.Key(kind), "uid and gid must be numbers")
	}
	b.Files = append(b.Files, f)
}
