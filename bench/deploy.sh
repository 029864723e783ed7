#!/bin/sh
# Slipway's peer: what a careful person would write to deploy microVM guests, one after another.
# Usage: deploy.sh GUEST:HOST[:ETCD_URL]...
# FLAKE, SSH_CONFIG, ETCD_TLS and MACHINES say where things are. Each "took" line ends a stage, for the profile.
set -eu
export NIX_SSHOPTS="-F $SSH_CONFIG" NIX_CONFIG='experimental-features = nix-command flakes'

took() { echo "took $1 $(date +%s%3N)"; }
boot_id() { kubectl get node "$1" --output='jsonpath={.status.nodeInfo.bootID}'; }

# The lab kills etcd outright, so a leader that has not handed over would cost an election.
hand_over() {
  members=$(etcdctl $ETCD_TLS --endpoints="$1" endpoint status --cluster)
  if echo "$members" | grep "^$1," | cut -d, -f5 | grep -q true; then
    heir=$(echo "$members" | grep -v "^$1," | head -n 1 | cut -d, -f2 | tr -d ' ')
    etcdctl $ETCD_TLS --endpoints="$1" move-leader "$heir"
  fi
}

for target in "$@"; do
  IFS=: read -r guest host etcd <<END
$target
END
  runner=$(nix build --no-link --json "$FLAKE#nixosConfigurations.$guest.config.microvm.declaredRunner" |
    sed 's/.*"out":"\([^"]*\)".*/\1/')
  took build
  nix copy --no-check-sigs --to "ssh-ng://$host" "$runner"
  took copy
  [ -z "$etcd" ] || hand_over "$etcd"
  kubectl drain "$guest" --ignore-daemonsets --delete-emptydir-data
  took drain
  before=$(boot_id "$guest")
  ssh -F "$SSH_CONFIG" "$host" \
    "ln -sfT $runner $MACHINES/$host/var/lib/microvms/$guest/current && sudo -n systemctl restart microvm@$guest.service"
  took restart
  # Ready lingers from before the restart, so waiting for that alone would wait for nothing.
  until now=$(boot_id "$guest") && [ "$now" != "$before" ]; do sleep 0.25; done
  kubectl wait "node/$guest" --for=condition=Ready --timeout=5m
  took boot
  kubectl wait pods --all --all-namespaces --field-selector="spec.nodeName=$guest" --for=condition=Ready --timeout=5m
  kubectl wait deployment/web --namespace=shop --for='jsonpath={.status.availableReplicas}=6' --timeout=5m
  kubectl uncordon "$guest"
  took gates
  # Slipway waits for every workload that the node served, and so does this.
  kubectl rollout status deployment/cargo --timeout=5m
  kubectl rollout status deployment/web --namespace=shop --timeout=5m
  took workloads
done
