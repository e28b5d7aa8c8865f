// Saves files. A plain link could not carry the key.

import { send, sensorPath } from "./api.js";
import { h } from "./dom.js";

export function save(blob, name) {
  const address = URL.createObjectURL(blob);
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

export async function saveAnswer(path, query, name) {
  const response = await send("GET", path, { query });
  save(await response.blob(), name);
}

/** The service writes the CSV, and keeps users' text from being read as a formula. */
export function saveHistory({ name }, kind, more) {
  const query = { ...more, format: "csv" };
  return saveAnswer(sensorPath(name, `/${kind}`), query, `${name}-${kind}.csv`);
}
