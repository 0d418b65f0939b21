version: "2"
linters:
  enable: [bodyclose, errorlint, gocritic, misspell, noctx, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [common-false-positives, std-error-handling]
    rules:
      - path: _test\.go
        linters: [noctx]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [paddock]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
