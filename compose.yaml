# Redis and Flower. A Mac's worker runs outside Docker, since a container has no Metal.
# docs/reference/deploy.md has the commands. The passwords go into URLs: make them with `openssl rand -hex 16`.
x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?choose a password and set REDIS_PASSWORD}@redis:6379/0

x-part: &part
  restart: unless-stopped
  init: true
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?choose a password and set REDIS_PASSWORD}
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports:
      - ${REDIS_ADDRESS:-127.0.0.1}:6379:6379
    volumes:
      - redis:/data
    restart: unless-stopped
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s
      start_period: 5m

  flower:
    <<: *part
    build:
      context: .
      args: { EXTRA: flower }
    command:
      - mlxq
      - flower
      - --host=0.0.0.0
      - --persistent
      - --db=/home/mlxq/.cache/flower
      - --max-tasks=10000
      - --state-save-interval=60000
    environment:
      MLXQ_REDIS_URL: *redis-url
      FLOWER_BASIC_AUTH: mlxq:${FLOWER_PASSWORD:?choose a password and set FLOWER_PASSWORD}
    ports:
      - 127.0.0.1:5555:5555
    volumes:
      - flower:/home/mlxq/.cache
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:5555/healthcheck')"

  api:
    <<: *part
    profiles: [api]
    build:
      context: .
      args: { EXTRA: api }
    command: [mlxq, api, --host=0.0.0.0, --port=8000, --files=/home/mlxq/.cache/files]
    environment:
      MLXQ_REDIS_URL: *redis-url
      MLXQ_API_KEY: ${MLXQ_API_KEY:-} # It refuses to start without one.
    ports:
      - ${API_ADDRESS:-127.0.0.1}:8000:8000
    volumes:
      - files:/home/mlxq/.cache
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"

  worker:
    <<: *part
    profiles: [worker]
    build:
      context: .
      args: { EXTRA: worker }
    command: [mlxq, worker]
    environment:
      MLXQ_REDIS_URL: *redis-url
      MLXQ_MODEL: ${MLXQ_MODEL:-}
      MLXQ_MEMORY: ${MLXQ_MEMORY:-}
    volumes:
      - models:/home/mlxq/.cache
    stop_grace_period: 30s
    healthcheck:
      test: mlxq status --json | grep -q "@$$(hostname)"
      start_period: 1m

volumes:
  redis:
  flower:
  models:
  files:
