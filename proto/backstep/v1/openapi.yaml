# The heading of the generated OpenAPI file.
openapiOptions:
  file:
    - file: backstep/v1/grade.proto
      option:
        info:
          title: Backstep API
          version: v1
          license:
            name: Apache-2.0
