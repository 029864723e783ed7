# Debian 13, because current nixpkgs doesn't evaluate with Debian 12's Nix.
FROM node:22-trixie-slim AS build
WORKDIR /app
COPY . .
RUN npm ci --ignore-scripts && npm run build && npm prune --omit=dev --ignore-scripts

FROM node:22-trixie-slim
# The store belongs to the bot's user, with no daemon. Without /nix/var/nix, Nix would put it elsewhere.
# Nix's sandbox needs privileges that the container lacks.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates git nix-bin openssh-client \
  && rm -rf /var/lib/apt/lists/* \
  && install -d -m 700 -o node -g node /var/lib/slipway \
  && install -d -o node -g node /nix /nix/var /nix/var/nix \
  && usermod --home /var/lib/slipway node \
  && mkdir -p /etc/nix \
  && printf 'sandbox = false\nexperimental-features = nix-command flakes\n' > /etc/nix/nix.conf
WORKDIR /app
COPY --from=build /app/package.json /app/slipway.schema.json /app/LICENSE ./
COPY --from=build /app/deploy deploy
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN chmod +x dist/src/cli/slipway.js && ln -s /app/dist/src/cli/slipway.js /usr/local/bin/slipway
ENV SLIPWAY_CONFIG=/etc/slipway/slipway.yaml
USER node
ENTRYPOINT ["slipway"]
CMD ["start"]
