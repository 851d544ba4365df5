# docker compose -f compose.yaml -f compose.gpu.yaml up --detach
services:
  drscreen:
    build: { dockerfile: deploy/Dockerfile.gpu }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, compute, utility] }]
