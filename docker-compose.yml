# docker compose up: serves ./datasets, or the demo if it is empty, on http://127.0.0.1:8000
name: replayserve

services:
  replayserve:
    build:
      context: .
      target: cpu
    image: replayserve:cpu
    pull_policy: build
    # --no-auth is safe only while the port is published on loopback. A token that is set still applies.
    command: [serve, /datasets, --no-auth]
    ports:
      - "127.0.0.1:${PORT:-8000}:8000"
    environment:
      REPLAYSERVE_DEMO_IF_EMPTY: "true"
      # The name by which other services of this project reach the server.
      REPLAYSERVE_ALLOWED_HOSTS: replayserve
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
    volumes:
      - ./datasets:/datasets:ro
      - store:/data
      - kernels:/var/cache/replayserve
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  store:
  kernels:
