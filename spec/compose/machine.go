package compose

import "paddock/internal/config/yamlfile"

// standInImage gets a virtual machine past compose-go, which wants an image for every service.
const standInImage = "(virtual machine)"

func withStandInImages(model map[string]any) map[string]any {
	services, _ := model["services"].(map[string]any)
	for _, service := range services {
		settings, _ := service.(map[string]any)
		own, _ := settings["x-paddock"].(map[string]any)
		if _, isVM := own["vm"]; isVM && settings["build"] == nil && (settings["image"] == nil || settings["image"] == "") {
			settings["image"] = standInImage
		}
	}
	return model
}

// machines reads the keys of x-paddock that are about virtual machines.
func (t *translator) machines() {
	own := func(key string, extensions map[string]any) yamlfile.Object {
		settings, _ := extensions["x-paddock"].(map[string]any)
		return yamlfile.Value{Origin: &t.Origin, Key: key, Data: settings}.Object()
	}
	t.Pool = yamlfile.Pool(own("x-paddock", t.project.Extensions).Get("instance_pool_id"))
	for i := range t.Boxes {
		b := &t.Boxes[i]
		settings := own(b.Key("x-paddock"), t.project.Services[b.Name].Extensions)
		if !settings.Has("vm") {
			continue
		}
		vm := settings.Get("vm").Object()
		b.Machine = yamlfile.Machine(vm, vm, t.project.WorkingDir)
		vm.Close()
		if b.Image == standInImage {
			b.Image = ""
		}
		if i == 0 && b.Machine.NoAgent {
			vm.Get("is_sandbox").Refuse("the default service must take commands; remove this key, or make another service the default")
		}
	}
}
