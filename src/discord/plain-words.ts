// A phone gets what happened, in words. Error codes and rule names are for Details.

const NETWORK_ERROR = String.raw`(?:(?:connect|read|write|getaddrinfo) )?E(?:CONN\w+|HOSTUNREACH|NETUNREACH|TIMEDOUT|PIPE|NOTFOUND|AI_AGAIN)(?: [\w.:[\]-]*\w)?`;
const SILENCE = `(?:${NETWORK_ERROR}|socket hang up|the connection closed|Connection lost before handshake|Timed out while waiting for handshake|Client network socket disconnected before secure TLS connection was established)`;

const REWORDINGS: [RegExp, string][] = [
  [new RegExp(`SSH to ([\\w.-]+): ${SILENCE}`, 'g'), "$1 doesn't answer"],
  [new RegExp(`^Kubernetes API: ${SILENCE}`, 'g'), "The Kubernetes API doesn't answer"],
  [new RegExp(`Kubernetes API: ${SILENCE}`, 'g'), "the Kubernetes API doesn't answer"],
  [new RegExp(`\\b${NETWORK_ERROR}`, 'g'), 'no answer'],
  [/ \(rule: [\w-]+\)/g, ''],
  [/\/nix\/store\/\w{32}-/g, ''],
];

export function inPlainWords(text: string): string {
  return REWORDINGS.reduce((rest, [pattern, words]) => rest.replace(pattern, words), text);
}
