package store

import (
	"archive/tar"
	"crypto/md5" //nolint:gosec // dpkg records this digest
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Many programs in /usr need files in /etc, where a machine also keeps its secrets. The
// host image takes a file only if every user may read it, and only for one of two reasons:
// it is exactly as a package shipped it, or it is on the list of essentials.

// essentials are the files and directories without which common programs fail. They are
// often generated or tuned on the machine, and are not where credentials are kept.
var essentials = strings.Fields(`
	etc/java*/jvm*.cfg etc/java*/logging.properties etc/java*/security/java.security etc/java*/security/*.policy
	etc/java*/security/policy etc/java*/security/blocked.certs etc/java*/security/public_suffix_list.dat etc/java*/security/nss.cfg
	etc/java/*/*/conf/logging.properties etc/java/*/*/conf/security/java.security etc/java/*/*/conf/security/policy
	etc/java/*/*/lib/security/*.policy etc/java/*/*/lib/security/blocked.certs
	etc/maven/m2.conf etc/m2.conf etc/maven/logging
	etc/ssl/openssl.cnf etc/ssl/cert.pem etc/ssl/certs/ca-certificates.crt etc/ssl/certs/java/cacerts
	etc/pki/tls/openssl.cnf etc/pki/tls/cert.pem etc/pki/tls/certs/ca-bundle.crt etc/pki/java/cacerts
	etc/pki/ca-trust/extracted/pem etc/pki/ca-trust/extracted/java etc/ca-certificates/extracted/tls-ca-bundle.pem
	etc/crypto-policies/back-ends
	etc/fonts/fonts.conf etc/fonts/conf.d etc/protocols etc/services etc/mime.types etc/papersize
	etc/R/Renviron etc/R/ldpaths etc/R/Makeconf etc/php/*/mods-available etc/php/*/cli/conf.d etc/texmf/web2c
	var/lib/ghc/package.conf.d`)

// linkOnlyDirs are directories of which only the symbolic links are taken,
// since a file there may be the machine's own certificate.
var linkOnlyDirs = []string{"etc/ssl/certs"}

// systemSettings matches what is left out although a package shipped it: it is about booting,
// logging in or administering the machine, and would only change how a box behaves.
var systemSettings = regexp.MustCompile(`^etc/(adduser|apparmor|apt|bash|cloud|containerd|cron|dbus|debian_version|default|deluser|` +
	`dhcp|docker|dpkg|environment|grub|host|init|inputrc|issue|kernel|ld\.so|log|modprobe|network|Network|nsswitch|pam|polkit|` +
	`profile|rc|resolv|security|selinux|skel|ssh|sudo|sysctl|systemd|udev|update-motd|zsh)`)

// credentialLine matches a setting that looks like a credential, which is cut from an essential file.
var credentialLine = regexp.MustCompile(`(?im)^.*(?:(?:passw|passphrase|secret|token|credential|api_?key|[._-]p(?:in|at)\b)` +
	`[\w.-]*[ \t]*[=:]|://[^/\s]*:[^/\s]*@).*$`)

const (
	packageDatabase = "var/lib/dpkg/status"
	maxSettingSize  = 4 << 20
)

// hostSettings finds the public settings of the machine whose root directory it names.
type hostSettings string

func (root hostSettings) path(name string) string { return filepath.Join(string(root), name) }

// essentialFiles lists the essential files and links that exist.
func (root hostSettings) essentialFiles() (names []string) {
	machine := os.DirFS(string(root))
	for _, pattern := range essentials {
		matches, _ := fs.Glob(machine, pattern)
		for _, match := range matches {
			_ = filepath.WalkDir(root.path(match), func(file string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					name, _ := filepath.Rel(string(root), file)
					names = append(names, name)
				}
				return nil // what cannot be read is not public
			})
		}
	}
	return names
}

// stamp returns text that changes when the layer of settings would. It is much quicker than making the layer.
func (root hostSettings) stamp() string {
	sum := sha256.New()
	fmt.Fprintln(sum, essentials, systemSettings, credentialLine)
	for _, name := range slices.Concat(root.essentialFiles(), linkOnlyDirs, []string{packageDatabase}) {
		if info, err := os.Lstat(root.path(name)); err == nil {
			fmt.Fprintln(sum, name, info.Mode(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

var conffileLine = regexp.MustCompile(`(?m)^ /(etc/\S+) ([0-9a-f]{32})$`)

// shippedDigests returns the MD5 digest that each file in /etc had in its package.
func (root hostSettings) shippedDigests() map[string]string {
	status, _ := os.ReadFile(root.path(packageDatabase)) // a machine without dpkg gives only the essentials
	digests := map[string]string{}
	for _, match := range conffileLine.FindAllStringSubmatch(string(status), -1) {
		digests[match[1]] = match[2]
	}
	return digests
}

// public returns a file's metadata if any user may read it, and no directory above it is a link.
func (root hostSettings) public(name string) (fs.FileInfo, bool) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := os.Lstat(root.path(dir)); err != nil || !info.IsDir() || info.Mode()&0o005 != 0o005 {
			return nil, false
		}
	}
	info, err := os.Lstat(root.path(name))
	return info, err == nil && info.Mode()&0o004 != 0
}

// addTo writes the settings to a layer.
func (root hostSettings) addTo(layer *layerWriter) {
	shipped := root.shippedDigests()
	essential := map[string]bool{}
	for _, name := range root.essentialFiles() {
		essential[name] = true
	}
	names := slices.Concat(slices.Collect(maps.Keys(shipped)), slices.Collect(maps.Keys(essential)))
	for _, dir := range linkOnlyDirs {
		entries, _ := os.ReadDir(root.path(dir))
		for _, entry := range entries {
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		root.addFile(layer, name, shipped[name], essential[name])
	}
}

// addFile writes one file to a layer, if the image may have it. shippedDigest is empty unless a package shipped the file.
// A link is copied as a link, so it shows nothing by itself.
func (root hostSettings) addFile(layer *layerWriter, name, shippedDigest string, essential bool) {
	info, public := root.public(name)
	if !public || systemSettings.MatchString(name) {
		return
	}
	if target, err := os.Readlink(root.path(name)); err == nil {
		if shippedDigest == "" {
			layer.link(name, target)
		}
		return
	}
	if !info.Mode().IsRegular() || info.Size() > maxSettingSize || shippedDigest == "" && !essential {
		return
	}
	content, err := os.ReadFile(root.path(name))
	if err != nil {
		return
	}
	digest := fmt.Sprintf("%x", md5.Sum(content)) //nolint:gosec // see the import
	if digest != shippedDigest {
		if !essential {
			return
		}
		content = withoutCredentials(content)
	}
	layer.add(tar.Header{Name: name, Mode: int64(info.Mode().Perm() & 0o755)}, content)
}

// withoutCredentials empties the lines of a text file that look like credentials.
func withoutCredentials(content []byte) []byte {
	if slices.Contains(content, 0) || strings.Contains(string(content), "-----BEGIN CERTIFICATE-----") {
		return content // a store of certificates
	}
	return credentialLine.ReplaceAll(content, nil)
}
