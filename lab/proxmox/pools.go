package main

// pools holds each pool's comment.
var pools = map[string]string{}

func checkPool(name string) error {
	if _, ok := pools[name]; !ok {
		return serverError("pool '%s' does not exist", name)
	}
	return nil
}

func members(pool string) []object {
	list := []object{}
	for _, id := range sortedKeys(vms) {
		if vms[id].pool == pool {
			list = append(list, vms[id].resource())
		}
	}
	return list
}

func listPools(r *request) (any, error) {
	names := sortedKeys(pools)
	if r.has("poolid") {
		if err := checkPool(r.get("poolid")); err != nil {
			return nil, err
		}
		names = []string{r.get("poolid")}
	}
	list := []object{}
	for _, name := range names {
		entry := object{"poolid": name}
		if pools[name] != "" {
			entry["comment"] = pools[name]
		}
		if r.has("poolid") {
			entry["members"] = members(name)
		}
		list = append(list, entry)
	}
	return list, nil
}

func createPool(r *request) (any, error) {
	name := r.get("poolid")
	if checkPool(name) == nil {
		return nil, serverError("create pool failed: pool '%s' already exists", name)
	}
	pools[name] = r.get("comment")
	return nil, nil
}

func changePool(r *request) (any, error) {
	name := r.get("poolid")
	if err := checkPool(name); err != nil {
		return nil, serverError("update pools failed: %v", err)
	}
	for _, id := range splitList(r.get("vms")) {
		v := vms[number(id, 0)]
		switch {
		case v == nil:
			return nil, serverError("update pools failed: no such VMID '%s'", id)
		case r.flag("delete"):
			v.pool = ""
		default:
			v.pool = name
		}
	}
	if r.has("comment") {
		pools[name] = r.get("comment")
	}
	return nil, nil
}

func deletePool(r *request) (any, error) {
	name := r.get("poolid")
	if err := checkPool(name); err != nil {
		return nil, serverError("delete pool failed: %v", err)
	}
	if inside := members(name); len(inside) > 0 {
		return nil, serverError("delete pool failed: pool '%s' is not empty (contains VM %v)", name, inside[0]["vmid"])
	}
	delete(pools, name)
	return nil, nil
}
