# A Redis fit to hold a queue. The worker runs outside Docker, since a container has no Metal.
#
#   REDIS_PASSWORD=... docker compose up -d
#   mlxq worker --redis "redis://:$REDIS_PASSWORD@localhost:6379/0"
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
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    restart: unless-stopped

volumes:
  redis:
