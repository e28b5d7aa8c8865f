// Calls the service. Paths are relative, so the console also works under a proxy's prefix.

import { conditionHeaders } from "./conditions.js";
import { end, session } from "./session.js";

/** A refusal or failure. `status` is 0 if no answer came. */
export class Problem extends Error {
  constructor(detail, status = 0, field = null) {
    super(detail);
    this.status = status;
    this.field = field;
  }
}

export const sensorPath = (name, rest = "") => `sensors/${encodeURIComponent(name)}${rest}`;
export const assetPath = (name) => `assets/${encodeURIComponent(name)}`;

export const get = (path, query, signal) => call("GET", path, { query, signal });
export const post = (path, body, more) => call("POST", path, { body, ...more });

export async function call(method, path, options) {
  const response = await send(method, path, options);
  return response.status === 204 ? null : response.json();
}

/**
 * `body` is a file, or a value to send as JSON. A change gives as `basedOn` the `etag` of what its
 * author saw, or `NEW`. A request that makes something gives `attempt`, from `attempts()`.
 */
export async function send(method, path, options = {}) {
  const { query = {}, body, signal, key = session.key, basedOn, attempt } = options;
  const response = await fetch(path + queryText(query), {
    method,
    signal,
    cache: "no-store",
    headers: { Authorization: `Bearer ${key}`, ...conditionHeaders(basedOn, attempt) },
    body: body === undefined || body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => {
    const hint = body instanceof Blob ? " If the file has changed, choose it again." : "";
    throw new Problem(`The service does not answer.${hint}`);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The service answered with status ${response.status}.`;
  if (response.status === 401 && session.identity && key === session.key) end(detail);
  throw new Problem(detail, response.status, problem.field);
}

/** The objects of an answer that holds one on each line, as they come. */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const complete = (rest + piece.value).split("\n");
    rest = complete.pop();
    yield* complete.map((line) => JSON.parse(line));
  }
}

function queryText(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter((value) => (value ?? "") !== "")
      .map((value) => [name, value]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}
