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
	backends := []backend.Backend{
		docker.New(docker.Options{}),
		embedded.New(embedded.Options{}),
		kubernetes.New(kubernetes.Options{}),
		proxmox.New(proxmox.Options{}),
	}
	os.Exit(cli.Main(os.Args[1:], backends))
}
