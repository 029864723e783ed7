import type { IncomingMessage, ServerResponse } from 'node:http';

export interface HttpReply {
  status: number;
  /** JSON, unless it is a buffer. */
  body?: unknown;
  headers?: Record<string, string>;
}

export class HttpError extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** Discord's own error code. */
    readonly code = 0,
  ) {
    super(message);
  }
}

export function send(response: ServerResponse, { status, body, headers }: HttpReply): void {
  const isJson = body !== undefined && !Buffer.isBuffer(body);
  response.writeHead(status, { ...(isJson && { 'content-type': 'application/json' }), ...headers });
  response.end(isJson ? JSON.stringify(body) : body);
}

export function urlOf(request: IncomingMessage): URL {
  return new URL(request.url ?? '/', 'http://lab');
}

export type Routes<Request> = Record<string, (request: Request, ...parameters: string[]) => unknown>;

/** Finds the route whose key, such as `GET /channels/:/messages`, fits. Each `:` stands for one path segment. */
export function findRoute<Request>(
  routes: Routes<Request>,
  method: string,
  path: string,
): { key: string; handle(request: Request): unknown } | undefined {
  for (const [key, handler] of Object.entries(routes)) {
    const match = new RegExp(`^${key.replaceAll(':', '([^/]+)')}$`).exec(`${method} ${path}`);
    if (match)
      return { key, handle: (request) => handler(request, ...match.slice(1).map(decodeURIComponent)) };
  }
  return undefined;
}
