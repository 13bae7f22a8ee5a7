# UNTESTED: no Docker engine was at hand to run this.
#
# A server, its Valkey and one worker. See docs/clusters.md.
#
#   export TANDEM_API_KEY=secret TANDEM_QUEUE_PASSWORD=another MODELS=~/ComfyUI
#   docker compose -f packaging/compose.yaml up --build
#
# For workers on other hosts, also set VALKEY_ADDRESS to an address of this host that they can reach. There:
#
#   QUEUE_HOST=192.168.1.10 docker compose -f packaging/compose.yaml up --build --no-deps worker
name: tandem

x-tandem: &tandem
  build:
    context: ..
    dockerfile: packaging/Dockerfile
  restart: unless-stopped
  # Time to finish the images in hand.
  stop_grace_period: 5m
  depends_on: [valkey]

services:
  valkey:
    image: valkey/valkey:9
    restart: unless-stopped
    command: [valkey-server, --save, "", --requirepass, "${TANDEM_QUEUE_PASSWORD:?}"]
    ports: ["${VALKEY_ADDRESS:-127.0.0.1}:6379:6379"]

  server:
    <<: *tandem
    # A server knows its own queue again by its host's name, which Docker would otherwise change.
    hostname: server
    command: [serve, --host=0.0.0.0, "--queue=valkey://valkey", --devices=none, --models-dir=/models]
    environment: [TANDEM_API_KEY, TANDEM_QUEUE_PASSWORD, HF_TOKEN]
    volumes: ["server:/data", "${MODELS:?}:/models:ro"]
    ports: ["7860:7860"]

  worker:
    <<: *tandem
    command: [worker, "--queue=valkey://${QUEUE_HOST:-valkey}", --models-dir=/models]
    environment: [TANDEM_QUEUE_PASSWORD, HF_TOKEN]
    volumes: ["worker:/data", "${MODELS:?}:/models:ro"]
    gpus: all
    healthcheck:
      disable: true

volumes:
  server:
  worker:
