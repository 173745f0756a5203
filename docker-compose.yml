# ELASTIC_PASSWORD=... docker compose up --detach --wait
services:
  elasticsearch:
    image: docker.elastic.co/elasticsearch/elasticsearch:9.5.6
    environment:
      ELASTIC_PASSWORD: ${ELASTIC_PASSWORD:?Set ELASTIC_PASSWORD to at least six characters}
      ES_JAVA_OPTS: -Xms1g -Xmx1g
      discovery.type: single-node
      # By default a disk that is 90% full takes no index, however much room that leaves.
      cluster.routing.allocation.disk.watermark.low: 2gb
      cluster.routing.allocation.disk.watermark.high: 1gb
      cluster.routing.allocation.disk.watermark.flood_stage: 500mb
      xpack.security.enabled: "true"
      # The port is published on loopback only. Turn TLS on before publishing it more widely.
      xpack.security.http.ssl.enabled: "false"
    ports:
      - 127.0.0.1:9200:9200
    volumes:
      - elasticsearch-data:/usr/share/elasticsearch/data
    healthcheck:
      test:
        - CMD-SHELL
        - curl -fs -u "elastic:$$ELASTIC_PASSWORD" "http://localhost:9200/_cluster/health?wait_for_status=yellow&timeout=4s"
      interval: 10s
      timeout: 5s
      retries: 12
      start_period: 60s
    restart: unless-stopped

  prdup:
    build: .
    depends_on:
      elasticsearch:
        condition: service_healthy
    env_file: # passes every variable in it, such as a GitHub App's, and GitLab's and Gitea's
      - path: .env
        required: false
    environment:
      PRDUP_STORE: http://elasticsearch:9200
      PRDUP_STORE_USER: elastic
      PRDUP_STORE_PASSWORD: ${ELASTIC_PASSWORD}
      PRDUP_WEBHOOK_SECRET: ${PRDUP_WEBHOOK_SECRET:-}
      GITHUB_TOKEN: ${GITHUB_TOKEN:-}
      GITHUB_API_URL: ${GITHUB_API_URL:-}
      # A proxy on this machine arrives from one of Docker's networks. With "*", callers could name themselves.
      FORWARDED_ALLOW_IPS: 127.0.0.1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - prdup-data:/data
    init: true
    restart: unless-stopped

volumes:
  elasticsearch-data:
  prdup-data:
