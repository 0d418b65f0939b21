package compose

import (
	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// extensionValue returns one extension of the file, or of a service. parent is the service's key, or empty.
func (t *translator) extensionValue(parent string, extensions types.Extensions, name string) yamlfile.Value {
	return t.value(joinKey(parent, name), extensions[name])
}

// readSandboxExtension reads x-paddock at the top of the file.
func (t *translator) readSandboxExtension() {
	extension.Compose.ReadSandbox(t.extensionValue("", t.project.Extensions, extension.Key)).Apply(t.Spec)
}

// readBoxExtension reads the x-paddock of a service.
func (t *translator) readBoxExtension(b *spec.Box, s types.ServiceConfig) {
	extension.Compose.ReadBox(t.extensionValue("services."+s.Name, s.Extensions, extension.Key)).Apply(b, t.project.WorkingDir)
	if b.Machine != nil && b.Image == placeholderImage {
		b.Image = ""
	}
}

// checkDefaultBox refuses a default box that is a virtual machine without a guest agent.
func (t *translator) checkDefaultBox() {
	if len(t.Boxes) == 0 {
		return
	}
	if b := &t.Boxes[0]; b.Machine != nil && b.Machine.NoAgent {
		t.refuse(b.Key("x-paddock.vm.is_sandbox"),
			"the default service must take commands; remove this key, or make another service the default")
	}
}

// placeholderImage gets a virtual machine past compose-go, which wants an image for every service.
const placeholderImage = "(virtual machine)"

// addPlaceholderImages gives placeholderImage to each service of the model that is only a virtual machine.
func addPlaceholderImages(model map[string]any) {
	services, _ := model["services"].(map[string]any)
	for _, service := range services {
		settings, _ := service.(map[string]any)
		paddock, _ := settings[extension.Key].(map[string]any)
		_, isVM := paddock["vm"]
		hasImage := settings["image"] != nil && settings["image"] != ""
		if isVM && !hasImage && settings["build"] == nil {
			settings["image"] = placeholderImage
		}
	}
}

// readDockerExtension reads the extension of Inspect's Docker provider.
func (t *translator) readDockerExtension() {
	const name, optIn = "x-inspect_docker_sandbox", "unsafe_allow_writable_host_mounts"
	settings, _ := t.project.Extensions[name].(map[string]any)
	if settings[optIn] == nil {
		return
	}
	// Interpolation yields text, so a sample's metadata cannot switch this on.
	allowed, isBool := settings[optIn].(bool)
	if !isBool {
		t.refuse(joinKey(name, optIn), "this must be true or false, without quotes or variables")
	}
	t.WritableHostMounts = allowed
}

// readFlag reads a service's boolean extension, which quoting or interpolation may have made text.
func (t *translator) readFlag(s types.ServiceConfig, key string) bool {
	switch s.Extensions[key] {
	case true, "true", "True", "TRUE", "yes", "Yes", "on", 1:
		return true
	case nil, false, "false", "False", "FALSE", "no", "No", "off", "", 0:
		return false
	}
	t.refuse("services."+s.Name+"."+key, "this must be true or false")
	return false
}
