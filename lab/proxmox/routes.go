package main

import (
	"net/http"
	"strings"
)

const (
	apiRoot     = "/api2/json"
	nodePath    = "/nodes/{node}"
	vmPath      = nodePath + "/qemu/{vmid}"
	storagePath = nodePath + "/storage/{storage}"
	vnetPath    = "/cluster/sdn/vnets/{vnet}"
)

func routes() http.Handler {
	handlers := map[string]handler{
		"POST /lab/settings":  changeSettings,
		"POST /lab/fail":      planFailure,
		"GET /lab/violations": listViolations,

		"POST /access/ticket":    logIn,
		"GET /version":           version,
		"GET /cluster/nextid":    nextID,
		"GET /cluster/resources": listResources,
		"GET /cluster/tasks":     listTasks,
		"GET /pools":             listPools,
		"POST /pools":            createPool,
		"PUT /pools":             changePool,
		"DELETE /pools":          deletePool,

		"GET " + nodePath + "/status":              nodeStatus,
		"GET " + nodePath + "/network":             listInterfaces,
		"GET " + nodePath + "/tasks":               listTasks,
		"GET " + nodePath + "/tasks/{upid}/status": on(findTask, taskStatus),
		"GET " + nodePath + "/tasks/{upid}/log":    on(findTask, taskLog),
		"DELETE " + nodePath + "/tasks/{upid}":     on(findTask, stopTask),

		"GET " + nodePath + "/qemu":                        listVMs,
		"POST " + nodePath + "/qemu":                       createVM,
		"DELETE " + vmPath:                                 on(findVM, destroyVM),
		"POST " + vmPath + "/clone":                        on(findVM, cloneVM),
		"POST " + vmPath + "/template":                     on(findVM, makeTemplate),
		"GET " + vmPath + "/config":                        on(findVM, readConfig),
		"PUT " + vmPath + "/config":                        on(findVM, changeConfig),
		"POST " + vmPath + "/config":                       on(findVM, changeConfig),
		"GET " + vmPath + "/status/current":                on(findVM, currentStatus),
		"POST " + vmPath + "/status/start":                 on(findVM, startVM),
		"POST " + vmPath + "/status/stop":                  on(findVM, stopVM),
		"POST " + vmPath + "/status/shutdown":              on(findVM, shutDownVM),
		"GET " + vmPath + "/snapshot":                      on(findVM, listSnapshots),
		"POST " + vmPath + "/snapshot":                     on(findVM, takeSnapshot),
		"DELETE " + vmPath + "/snapshot/{snapname}":        on(findVM, deleteSnapshot),
		"POST " + vmPath + "/snapshot/{snapname}/rollback": on(findVM, rollBack),
		"POST " + vmPath + "/agent/ping":                   withAgent(agentPing),
		"POST " + vmPath + "/agent/shutdown":               withAgent(agentShutdown),
		"POST " + vmPath + "/agent/exec":                   withAgent(agentExec),
		"GET " + vmPath + "/agent/exec-status":             withAgent(agentExecStatus),
		"POST " + vmPath + "/agent/file-write":             withAgent(agentWrite),
		"GET " + vmPath + "/agent/file-read":               withAgent(agentRead),

		"GET " + nodePath + "/storage":                   listStorages,
		"GET " + storagePath + "/status":                 on(findStorage, storageStatus),
		"GET " + storagePath + "/content":                on(findStorage, listContent),
		"DELETE " + storagePath + "/content/{volume...}": on(findStorage, deleteContent),
		"POST " + storagePath + "/upload":                on(findStorage, upload),
		"POST " + storagePath + "/download-url":          on(findStorage, download),

		"PUT /cluster/sdn":                         applySDN,
		"GET /cluster/sdn/zones":                   zones.list,
		"POST /cluster/sdn/zones":                  createZone,
		"GET /cluster/sdn/zones/{zone}":            zones.read,
		"DELETE /cluster/sdn/zones/{zone}":         deleteZone,
		"GET /cluster/sdn/vnets":                   vnets.list,
		"POST /cluster/sdn/vnets":                  createVnet,
		"GET " + vnetPath:                          vnets.read,
		"DELETE " + vnetPath:                       deleteVnet,
		"GET " + vnetPath + "/subnets":             listSubnets,
		"POST " + vnetPath + "/subnets":            createSubnet,
		"DELETE " + vnetPath + "/subnets/{subnet}": deleteSubnet,
		"POST " + vnetPath + "/ips":                reserveAddress,
		"DELETE " + vnetPath + "/ips":              releaseAddress,
		"GET /cluster/sdn/ipams/{ipam}/status":     listAddresses,
	}
	for _, owner := range []string{"/cluster", nodePath, vmPath} {
		handlers["GET "+owner+"/firewall/options"] = on(findFirewall, readOptions)
		handlers["PUT "+owner+"/firewall/options"] = on(findFirewall, changeOptions)
		handlers["GET "+owner+"/firewall/rules"] = on(findFirewall, listRules)
		handlers["POST "+owner+"/firewall/rules"] = on(findFirewall, addRule)
		handlers["DELETE "+owner+"/firewall/rules/{pos}"] = on(findFirewall, deleteRule)
	}

	mux := http.NewServeMux()
	for route, handle := range handlers {
		method, path, _ := strings.Cut(route, " ")
		if !strings.HasPrefix(path, "/lab/") {
			route = method + " " + apiRoot + path
		}
		mux.Handle(route, endpoint{strings.ReplaceAll(path, "...", ""), handle})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, r, refusal(http.StatusNotImplemented, "Method '%s %s' not implemented", r.Method, strings.TrimPrefix(r.URL.Path, apiRoot)))
	})
	return mux
}

// on makes a handler that first finds the object that the path names.
func on[T any](find func(*request) (T, error), handle func(*request, T) (any, error)) handler {
	return func(r *request) (any, error) {
		found, err := find(r)
		if err != nil {
			return nil, err
		}
		return handle(r, found)
	}
}
