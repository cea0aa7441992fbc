# docker compose -f docker/compose.replicas.yml up --scale replica=4
# Trainers use http://127.0.0.1:8000. Uploads and replay buffers use the writer, http://127.0.0.1:8001.
name: replayserve-replicas

x-server: &server
  build:
    context: ..
    target: cpu
  pull_policy: build
  environment:
    REPLAYSERVE_DEMO_IF_EMPTY: "true"
    # The names by which other services of this project reach the servers.
    REPLAYSERVE_ALLOWED_HOSTS: nginx,writer
    REPLAYSERVE_TOKEN: ${REPLAYSERVE_TOKEN:-}
    REPLAYSERVE_READ_TOKEN: ${REPLAYSERVE_READ_TOKEN:-}
    # For ids and URLs in the command. Each is passed on only if it is set.
    HF_TOKEN:
    HF_ENDPOINT:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    FSSPEC_GS_TOKEN:
    STORAGE_EMULATOR_HOST:
    MINARI_REMOTE:
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Imports ./datasets once for all replicas, and is the only one that changes the store.
  writer:
    <<: *server
    # --no-auth is safe only while the ports are published on loopback. A token that is set still applies.
    command: [serve, /datasets, --no-auth]
    ports:
      - "127.0.0.1:${WRITER_PORT:-8001}:8000"
    volumes:
      - ../datasets:/datasets:ro
      - store:/data
      - kernels:/var/cache/replayserve

  replica:
    <<: *server
    command: [serve, /datasets, --no-auth, --read-only]
    scale: 2
    depends_on:
      writer:
        condition: service_healthy
    volumes:
      - ../datasets:/datasets:ro
      - store:/data:ro
      - kernels:/var/cache/replayserve

  # After a change of scale: docker compose -f docker/compose.replicas.yml restart nginx
  nginx:
    image: nginx:stable-alpine
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/nginx.conf, -g, "daemon off;"]
    user: nginx
    ports:
      - "127.0.0.1:${PORT:-8000}:8080"
    depends_on:
      replica:
        condition: service_healthy
        restart: true
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    read_only: true
    tmpfs: [/tmp]
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  store:
  kernels:
