# A whole farm on one machine. See docs/farm/deployment.md.
#
#   docker compose -f deploy/compose/compose.yaml up -d --build
#
# Add --profile nvidia, torch, amd or dri, before `up`, to serve those cards too.
name: kernelfarm

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  pull_policy: build

x-build: &build
  context: ../..
  dockerfile: deploy/containers/Dockerfile

x-worker: &worker
  <<: *confined
  restart: unless-stopped
  # Above the 120 s that its tasks have to end.
  stop_grace_period: 150s
  depends_on:
    locks: {condition: service_completed_successfully}
    tracker: {condition: service_healthy}

x-worker-environment: &worker-environment
  KFARM_TRACKER: grpcs://tracker:7420
  KFARM_CA: /keys/ca.pem
  KFARM_LOCK_DIR: /locks
  KFARM_WORK_DIR: /tmp

x-device-server: &device-server
  <<: *worker
  environment: {<<: *worker-environment, KFARM_TOKEN_FILE: /keys/device.token}
  volumes: [device-keys:/keys:ro, /tmp/kernelfarm-locks:/locks, /tmp]

services:
  # Makes the keys once, and copies to each kind of worker only what it may have.
  keys:
    <<: *confined
    build: {<<: *build, target: tracker}
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e /srv/keys/tracker/ca.pem ] || kfarm keys /srv/keys/tracker
        cd /srv/keys/tracker
        cp ca.pem builder.token /srv/keys/builder
        cp ca.pem device.token /srv/keys/device
    volumes: [tracker-keys:/srv/keys/tracker, builder-keys:/srv/keys/builder, device-keys:/srv/keys/device]

  # If the host has no lock folder yet, the engine makes one that only root can write to.
  locks:
    <<: *confined
    build: {<<: *build, target: tracker}
    network_mode: none
    user: "0"
    entrypoint: [sh, -ec]
    command: ["[ -k /locks ] || find /locks -maxdepth 0 -empty -exec chmod 1777 {} +"]
    volumes: [/tmp/kernelfarm-locks:/locks]

  tracker:
    <<: *confined
    build: {<<: *build, target: tracker}
    restart: unless-stopped
    depends_on:
      keys: {condition: service_completed_successfully}
    environment:
      KFARM_KEYS: /keys
      KFARM_DASHBOARD: 0.0.0.0:7421
      KFARM_METRICS: 0.0.0.0:9420
      KFARM_ADVERTISE: ${FARM_URL:-grpcs://localhost:7420}
    ports: ["7420:7420", "7421:7421", "127.0.0.1:9420:9420"]
    volumes: [data:/var/lib/kernelfarm, tracker-keys:/keys:ro, /tmp]
    # Seldom, since it starts a Python on the cores that are being timed.
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9420/readyz')"]
      interval: 5m
      start_period: 60s
      start_interval: 1s

  builder:
    <<: *worker
    build: {<<: *build, target: builder}
    hostname: builder
    environment: {<<: *worker-environment, KFARM_TOKEN_FILE: /keys/builder.token}
    volumes: [builder-keys:/keys:ro, /tmp/kernelfarm-locks:/locks, /tmp]

  cpu:
    <<: *device-server
    build: {<<: *build, target: device-server-cpu}
    hostname: cpu

  nvidia: &nvidia
    <<: *device-server
    profiles: [nvidia]
    build: {<<: *build, target: device-server-nvidia}
    hostname: nvidia
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, compute, utility, graphics]}]

  # In place of nvidia, for Python kernels too.
  torch:
    <<: *nvidia
    profiles: [torch]
    build: {<<: *build, target: device-server-torch}
    hostname: torch

  # Set RENDER_GID to the number of the host's group that owns /dev/dri/renderD128.
  amd:
    <<: *device-server
    profiles: [amd]
    build: {<<: *build, target: device-server-amd}
    hostname: amd
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GID:-10001}"]

  dri:
    <<: *device-server
    profiles: [dri]
    build: {<<: *build, target: device-server-dri}
    hostname: dri
    devices: [/dev/dri]
    group_add: ["${RENDER_GID:-10001}"]

volumes:
  data:
  tracker-keys:
  builder-keys:
  device-keys:
