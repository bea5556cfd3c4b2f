version: v2
plugins:
  - local: [go, tool, -modfile=../tools/gen/go.mod, protoc-gen-go]
    out: .
    opt: paths=source_relative
  - local: [go, tool, -modfile=../tools/gen/go.mod, protoc-gen-go-grpc]
    out: .
    opt: paths=source_relative
  - local: [go, tool, -modfile=../tools/gen/go.mod, protoc-gen-grpc-gateway]
    out: ../internal/api/internal/gateway
    opt:
      - module=github.com/backstep-dev/backstep/proto/backstep/v1
      - standalone=true
      - grpc_api_configuration=backstep/v1/http.yaml
  - local: [go, tool, -modfile=../tools/gen/go.mod, protoc-gen-openapiv2]
    out: ../internal/api
    strategy: all
    opt:
      - grpc_api_configuration=backstep/v1/http.yaml
      - openapi_configuration=backstep/v1/openapi.yaml
      - allow_merge=true
      - merge_file_name=openapi
      - json_names_for_fields=false
