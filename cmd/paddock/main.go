// Command paddock runs sandboxes for AI agents. See "paddock help".
package main

import (
	"os"

	"paddock/backend"
	"paddock/backend/docker"
	"paddock/backend/embedded"
	"paddock/backend/kubernetes"
	"paddock/backend/proxmox"
	"paddock/internal/frontend/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], []backend.Backend{
		docker.New(docker.Options{}), embedded.New(embedded.Options{}), kubernetes.New(kubernetes.Options{}), proxmox.New(proxmox.Options{}),
	}))
}
