# docker compose -f docker-compose.yml -f docker/compose.trainer.yml up
# Adds a trainer that reads rows straight from the server's store, so that only plans cross the network.
services:
  trainer:
    # Your own image needs only `pip install` of the SDK, and numba for the fastest gather.
    image: replayserve:cpu
    pull_policy: never
    entrypoint: [python, /examples/linear_bc.py]
    command: []
    depends_on:
      replayserve:
        condition: service_healthy
    healthcheck:
      disable: true
    environment:
      REPLAYSERVE_URL: http://replayserve:8000
      REPLAYSERVE_TOKEN: ${REPLAYSERVE_READ_TOKEN:-${REPLAYSERVE_TOKEN:-}}
      # Where the server's data folder is in this container.
      REPLAYSERVE_STORE: /store
    volumes:
      - store:/store:ro
      - ./examples:/examples:ro
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
