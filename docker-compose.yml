# The bot and a persistent Redis. See "Docker Compose" in docs/running.md.
x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  slipway:
    <<: *confined
    build: .
    command: [start, --listen, "127.0.0.1:9464"]
    user: node
    init: true
    stop_grace_period: 45s
    depends_on:
      redis: { condition: service_healthy }
    healthcheck:
      test:
        [
          CMD,
          node,
          --eval,
          "fetch('http://127.0.0.1:9464/healthz').then((reply) => process.exit(reply.ok ? 0 : 1))",
        ]
      interval: 30s
      timeout: 10s
      start_period: 30s
    secrets: [discord-token]
    networks: [default, queue]
    # Nix builds here, and a build runs what it has made.
    tmpfs: ["/tmp:exec,mode=1777"]
    volumes:
      - { type: bind, source: ./slipway.yaml, target: /etc/slipway/slipway.yaml, read_only: true }
      - { type: bind, source: ./secrets, target: /etc/slipway/secrets, read_only: true }
      - state:/var/lib/slipway
      - nix:/nix

  redis:
    <<: *confined
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    user: redis
    healthcheck:
      # redis-cli exits 0 on an error reply too, as while the data is loading.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
    networks: [queue]
    volumes:
      - redis:/data

secrets:
  discord-token:
    file: ${DISCORD_TOKEN_FILE:-./secrets/discord-token}

networks:
  # Whoever can write to Redis can start any run, so only the bot is let near it.
  queue:
    internal: true

volumes:
  state:
  nix:
  redis:
