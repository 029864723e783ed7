# The bot and a persistent Redis. See "With Docker Compose" in docs/setup.md.
services:
  slipway:
    build: .
    restart: unless-stopped
    init: true
    stop_grace_period: 30s
    depends_on:
      redis: { condition: service_healthy }
    volumes:
      - ./slipway.yaml:/etc/slipway/slipway.yaml:ro
      - ./secrets:/etc/slipway/secrets:ro
      - state:/var/lib/slipway
      - nix:/nix

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    volumes:
      - redis:/data

volumes:
  state:
  nix:
  redis:
