# dreamd, Prometheus and Grafana for a local look. Every port is published on loopback only.
name: dreamd

services:
  dreamd:
    image: dreamd:0.2.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The proxy listens only if it has an upstream.
    command: >-
      serve
      ${DREAMD_OPENAI_UPSTREAM:+--proxy-listen=0.0.0.0:8787}
      ${DREAMD_ANTHROPIC_UPSTREAM:+--proxy-listen=0.0.0.0:8787}
    environment:
      # A published port cannot reach the container's loopback, and any other address needs a token.
      DREAMD_LISTEN: 0.0.0.0:50051
      DREAMD_OPS_LISTEN: 0.0.0.0:9464
      DREAMD_TOKEN: ${DREAMD_TOKEN:?set DREAMD_TOKEN to a secret of your choice}
      # Passed on only if they are set.
      DREAMD_OPENAI_UPSTREAM:
      DREAMD_ANTHROPIC_UPSTREAM:
      DREAMD_MODEL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8787:8787"]
    volumes: ["sessions:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dreamd.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  sessions:
