// @ts-check
// Reads a sensor together with what a page shows of it, so that a change can name that state.

import { get, sensorPath } from "./api.js";
import { asTag } from "./parts/fields.js";

/**
 * With each tag as an object.
 * @param {string} name
 * @param {AbortSignal} [signal]
 */
export async function readSensor(name, signal) {
  const view = await get(sensorPath(name), {}, signal);
  return { ...view, inputs: view.inputs.map(asTag), target: asTag(view.target ?? "Estimate") };
}

/**
 * The answer at `path`, and as `seen` the sensor. That is read first, so its `etag` is never newer
 * than the answer.
 * @param {string} name
 * @param {string} path
 * @param {object} query
 * @param {AbortSignal} signal
 */
export async function readWithSensor(name, path, query, signal) {
  const seen = await readSensor(name, signal);
  return { ...(await get(path, query, signal)), seen };
}
