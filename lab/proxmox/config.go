package main

import (
	"cmp"
	"context"
	"crypto/sha1"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A config is a VM's settings.
type config map[string]string

var (
	numericKeys = strings.Fields("acpi balloon cores cpuunits kvm localtime numa onboot protection reboot sockets tablet template vcpus")
	// These parameters steer a request, and are no part of a config.
	requestKeys = strings.Fields(
		"node vmid delete digest skiplock force revert background_delay start pool storage unique import-working-storage")
)

func isNIC(key string) bool   { return matches(`net\d+`, key) }
func isDrive(key string) bool { return matches(`(scsi|sata|ide|virtio|efidisk|tpmstate)\d+`, key) }
func isCD(value string) bool  { return properties(value)["media"] == "cdrom" }

func volumeOf(value string) string {
	p := properties(value)
	return cmp.Or(p[""], p["file"], p["volume"])
}

func (c config) cpus() int { return number(c["cores"], 1) * number(c["sockets"], 1) }

// memory returns the memory in MiB.
func (c config) memory() int {
	p := properties(c["memory"])
	return number(cmp.Or(p[""], p["current"]), 512)
}

func (c config) hasAgent() bool {
	p := properties(c["agent"])
	return cmp.Or(p[""], p["enabled"]) == "1"
}

// drives returns the keys of the drives that the guest sees.
func (c config) drives() []string {
	return slices.DeleteFunc(sortedKeys(c), func(key string) bool { return !matches(`(scsi|sata|ide|virtio)\d+`, key) })
}

func (c config) firstDisk() string {
	for _, key := range c.drives() {
		if !isCD(c[key]) {
			return key
		}
	}
	return ""
}

func digest(value any) string { return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, value))) }

func checkDigest(r *request, value any) error {
	if r.has("digest") && r.get("digest") != digest(value) {
		return serverError("detected modified configuration - file changed by other user? Try again.")
	}
	return nil
}

// withNumbers gives settings the types that they have in a reply.
func withNumbers(values map[string]string, numeric []string) object {
	reply := object{}
	for key, value := range values {
		reply[key] = value
		if slices.Contains(numeric, key) {
			reply[key] = number(value, 0)
		}
	}
	return reply
}

func readConfig(_ *request, v *vm) (any, error) {
	reply := withNumbers(v.config, numericKeys)
	reply["digest"] = digest(v.config)
	return reply, nil
}

func changeConfig(r *request, v *vm) (any, error) {
	for _, key := range splitList(r.get("delete")) {
		if r.has(key) {
			return nil, badParameter("delete", "you can't use '-%s' and -delete %[1]s' at the same time", key)
		}
	}
	isSetting := func(key string) bool { return !slices.Contains(requestKeys, key) }
	if !r.has("delete") && !slices.ContainsFunc(sortedKeys(r.values), isSetting) {
		return nil, serverError("no options specified")
	}
	check := func() error {
		if r.has("digest") && r.get("digest") != digest(v.config) {
			return serverError("checksum mismatch (file change by other user?)")
		}
		return checkDrives(r)
	}
	if r.Method == http.MethodPut {
		return nil, v.withLockFile(r, func() error {
			if err := check(); err != nil {
				return err
			}
			return v.apply(v.config, r)
		})
	}
	if err := v.withLockFile(r, check); err != nil {
		return nil, err
	}
	return v.task(r, "qmconfig", func(context.Context) error { return v.apply(v.config, r) })
}

// apply makes a request's changes to a config, and to the running machine where it can.
func (v *vm) apply(c config, r *request) error {
	for _, key := range splitList(r.get("delete")) {
		if err := v.set(c, key, ""); err != nil {
			return err
		}
	}
	for _, key := range sortedKeys(r.values) {
		if slices.Contains(requestKeys, key) {
			continue
		}
		if err := v.set(c, key, r.get(key)); err != nil {
			return err
		}
	}
	return nil
}

// set changes one key. An empty value deletes it.
func (v *vm) set(c config, key, value string) (err error) {
	switch {
	case key == "tags":
		tags := splitList(strings.ToLower(value))
		slices.Sort(tags)
		value = strings.Join(slices.Compact(tags), ";")
	case key == "description":
		value = strings.TrimRight(value, " \t\r\n")
	case isNIC(key):
		value, err = v.setNIC(c, key, value)
	case isDrive(key):
		value, err = v.setDrive(c, key, value)
	}
	if err != nil {
		return err
	}
	if value == "" {
		delete(c, key)
	} else {
		c[key] = value
	}
	return nil
}
