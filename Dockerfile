FROM golang:1.26-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go run ./internal/release "linux/$(go env GOARCH)" /opt/backstep

# The engine needs glibc.
FROM debian:12-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/backstep /opt/backstep
RUN install -d -o 65532 -g 65532 /data
USER 65532:65532
ENV PATH=/opt/backstep:$PATH BACKSTEP_DATA=/data \
    BACKSTEP_HTTP_ADDR=:7420 BACKSTEP_GRPC_ADDR=:7421 BACKSTEP_OTLP_HTTP_ADDR=:4318 BACKSTEP_OTLP_GRPC_ADDR=:4317
VOLUME /data
EXPOSE 7420 7421 4317 4318
CMD ["backstep", "serve"]
