# Backstep with a ClickHouse server. docs/install.md has the command.
name: backstep
services:
  backstep:
    build: ..
    environment:
      BACKSTEP_ADMIN_KEY: ${BACKSTEP_ADMIN_KEY:?make one with openssl rand -hex 24}
      BACKSTEP_CLICKHOUSE: clickhouse://backstep:${CLICKHOUSE_PASSWORD:?make one with openssl rand -hex 24}@clickhouse:9000/backstep
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421", "127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    read_only: true
    restart: unless-stopped
    stop_grace_period: 45s
    depends_on:
      clickhouse: {condition: service_healthy}

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_USER: backstep
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse.xml:/etc/clickhouse-server/config.d/backstep.xml:ro
    ulimits: {nofile: 262144}
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 2s
      retries: 60

volumes:
  clickhouse:
