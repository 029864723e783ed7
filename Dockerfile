FROM node:20-bookworm-slim AS build
WORKDIR /app
COPY . .
RUN npm ci --ignore-scripts && npm run build && npm prune --omit=dev --ignore-scripts

FROM node:20-bookworm-slim
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates git nix-bin openssh-client \
  && rm -rf /var/lib/apt/lists/* \
  && install -d -o node -g node /nix /var/lib/slipway
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
USER node
ENTRYPOINT ["node", "dist/src/cli/slipway.js"]
CMD ["start", "--config", "/etc/slipway/slipway.yaml"]
