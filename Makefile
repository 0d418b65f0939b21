PYTHON ?= python3
ASSETS := internal/assets/files
HELPERS := $(foreach arch,amd64 arm64,$(ASSETS)/guest-$(arch).gz $(ASSETS)/gateway-$(arch).gz) $(ASSETS)/guest-windows-amd64.gz
GUEST_SOURCES := $(filter-out %_test.go,$(wildcard cmd/paddock-guest/*.go $(addprefix internal/,$(addsuffix /*.go,guest wire ring account tree))))
GATEWAY_SOURCES := $(filter-out %_test.go,$(wildcard cmd/paddock-gateway/*.go backend/*.go $(addprefix internal/,$(addsuffix /*.go,gatehouse gatepod vnet wire egress allow))))
GOLANGCI := .cache/golangci-lint-v2.15.0
VERSION := $(shell git describe --always --dirty 2>/dev/null || echo unknown)

.PHONY: build assets demo test test-go test-python test-lab test-proxmox test-cgroup2 lint bench soak fuzz clean bin/paddock
.DELETE_ON_ERROR:

build: bin/paddock .venv/installed

assets: $(HELPERS) $(ASSETS)/plug.gz $(ASSETS)/gvisor-version

$(ASSETS)/guest-%.gz: $(GUEST_SOURCES) go.mod
	CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(@:.gz=) ./cmd/paddock-guest
	gzip -nf $(@:.gz=)

$(ASSETS)/guest-windows-%.gz: $(GUEST_SOURCES) go.mod
	CGO_ENABLED=0 GOOS=windows GOARCH=$* go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(@:.gz=) ./cmd/paddock-guest
	gzip -nf $(@:.gz=)

$(ASSETS)/gateway-%.gz: $(GATEWAY_SOURCES) go.mod
	CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(@:.gz=) ./cmd/paddock-gateway
	gzip -nf $(@:.gz=)

$(ASSETS)/plug.gz: $(wildcard cmd/paddock-plug/*.go) go.mod
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(@:.gz=) ./cmd/paddock-plug
	gzip -nf $(@:.gz=)

$(ASSETS)/gvisor-version: third_party/gvisor/go.mod scripts/build-gvisor
	scripts/build-gvisor $(ASSETS)

bin/paddock: assets
	CGO_ENABLED=0 go build -ldflags '-X paddock/internal/cli.version=$(VERSION)' -o $@ ./cmd/paddock

.venv/installed: python/pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable 'python[dev]'
	ln -sf ../../bin/paddock .venv/bin/paddock
	touch $@

demo: build
	.venv/bin/inspect eval examples/demo/task.py --display plain --log-dir logs

test: test-go test-python

test-go: bin/paddock
	go test -race -timeout 20m ./...

test-python: build
	.venv/bin/pytest python/tests

test-lab: build
	lab/test

test-proxmox: build
	go mod download
	status=0; CGO_ENABLED=0 lab/run proxmox go test -count=1 -parallel 3 -timeout 2h ./backend/proxmox || status=1; \
	lab/run proxmox .venv/bin/pytest python/tests -m lab -k 'test_proxmox.py or in_one_vm or advise_on_proxmox' || status=1; lab/down; exit $$status

test-cgroup2: assets
	lab/cgroup2

soak: assets
	go test -count=1 -timeout 0 -v ./internal/soak -run '^TestSoak$$' -samples 10000 -seed 0 -concurrency 8

fuzz: assets
	scripts/fuzz

.cache/k8s-plugin: .venv/installed
	rm -rf $@
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge kubernetes-helm
	.venv/bin/pip install --quiet --target $@/python 'kubernetes==34.*'
	.venv/bin/pip install --quiet --target $@/python --no-deps inspect-k8s-sandbox

bench: build .cache/k8s-plugin
	CGO_ENABLED=0 go build -o .cache/simulated ./bench/simulated
	status=0; for backend in embedded docker; do \
		for bench in $$backend network scale; do lab/run $$backend .venv/bin/python bench/$$bench.py || status=1; done; \
	done; lab/run embedded lab/run docker .venv/bin/python bench/evals.py docs/performance.svg || status=1; lab/down; \
	PATH=$$PATH:$(CURDIR)/.cache/k8s-plugin/bin PYTHONPATH=.cache/k8s-plugin/python lab/run kubernetes .venv/bin/python bench/cluster.py || status=1; \
	lab/run kubernetes .cache/simulated || status=1; lab/down; \
	CGO_ENABLED=0 lab/run proxmox go test ./backend/proxmox -run '^$$' -bench . -benchtime 200x || status=1; lab/down; exit $$status

$(GOLANGCI):
	GOBIN=$(CURDIR)/.cache GOTOOLCHAIN=auto go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(lastword $(subst -, ,$@))
	mv .cache/golangci-lint $@

lint: $(GOLANGCI) .venv/installed
	$(GOLANGCI) run
	GOOS=windows $(GOLANGCI) run ./cmd/paddock-guest ./internal/guest
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --config-file python/pyproject.toml python/src examples
	MYPYPATH=bench .venv/bin/mypy --config-file python/pyproject.toml bench

clean:
	rm -rf bin .venv .cache logs $(ASSETS)/*.gz $(ASSETS)/gvisor-version
