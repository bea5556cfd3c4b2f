version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocritic
    - gosec
    - misspell
    - nilerr
    - nilnil
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    gosec:
      excludes:
        - G104 # errcheck covers it.
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way: cmd, app, then web, api, ingest and settle, then store and replay, then
    # grading and dialect, then trajectory.
    depguard:
      rules:
        cmd:
          files: ["**/cmd/**", "!$test"]
          list-mode: lax
          allow: [github.com/backstep-dev/backstep/internal/app]
          deny: &project [{pkg: github.com/backstep-dev/backstep, desc: "imports point one way; see docs/architecture.md"}]
        web:
          files: ["**/web/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/backstep-dev/backstep/internal/web
            - github.com/backstep-dev/backstep/proto
            - github.com/backstep-dev/backstep/internal/access
            - github.com/backstep-dev/backstep/internal/dataset
            - github.com/backstep-dev/backstep/internal/memo
            - github.com/backstep-dev/backstep/internal/search
            - github.com/backstep-dev/backstep/internal/text
          deny: *project
        services:
          files: ["**/api/**", "**/ingest/**", "**/internal/settle/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/backstep-dev/backstep/internal/app, desc: only commands import app}
            - {pkg: github.com/backstep-dev/backstep/internal/web, desc: pages call services and not the reverse}
            - {pkg: github.com/backstep-dev/backstep/internal/store/embedded, desc: only app starts the engine}
            - {pkg: github.com/ClickHouse, desc: all SQL lives in store}
        store:
          files: ["**/store/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/backstep-dev/backstep/internal/store/internal
            - github.com/backstep-dev/backstep/internal/judge
            - github.com/backstep-dev/backstep/internal/observe
            - github.com/backstep-dev/backstep/internal/search
            - github.com/backstep-dev/backstep/internal/dialect
            - github.com/backstep-dev/backstep/grading
            - github.com/backstep-dev/backstep/trajectory
          deny: *project
        pure:
          files: ["**/replay/**", "**/grading/**", "**/transcript/**", "**/dialect/**", "**/internal/llm/**", "!**/docgen/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/backstep-dev/backstep/internal/dialect
            - github.com/backstep-dev/backstep/grading/internal
            - github.com/backstep-dev/backstep/internal/canon
            - github.com/backstep-dev/backstep/internal/fielddiff
            - github.com/backstep-dev/backstep/internal/memo
            - github.com/backstep-dev/backstep/internal/modelapi
            - github.com/backstep-dev/backstep/internal/offered
            - github.com/backstep-dev/backstep/internal/otlp
            - github.com/backstep-dev/backstep/internal/policy
            - github.com/backstep-dev/backstep/internal/pyrepr
            - github.com/backstep-dev/backstep/internal/react
            - github.com/backstep-dev/backstep/internal/redact
            - github.com/backstep-dev/backstep/internal/schema
            - github.com/backstep-dev/backstep/internal/text
            - github.com/backstep-dev/backstep/trajectory
          deny: &standalone
            - {pkg: github.com/backstep-dev/backstep, desc: "imports point one way; see docs/architecture.md"}
            - {pkg: github.com/ClickHouse, desc: users import this without the server}
            - {pkg: github.com/labstack, desc: users import this without the server}
        leaves:
          files: ["**/trajectory/**", "**/sdk/**", "**/proto/**", "**/internal/canon/**", "**/internal/text/**", "!$test"]
          list-mode: lax
          allow: [github.com/backstep-dev/backstep/sdk/internal, github.com/backstep-dev/backstep/trajectory]
          deny: *standalone
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests start processes, write files and draw seeded random numbers.
      - path: _test\.go
        linters: [gosec, forcetypeassert]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/backstep-dev/backstep]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
