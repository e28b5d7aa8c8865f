// @ts-check
// What is wrong with a sensor's stored history. An admin applies each remedy with a click.

import { post, sensorPath } from "../api.js";
import { h } from "../dom.js";
import { note } from "../parts/layout.js";
import { screeningPanel } from "../screening/panel.js";
import { isAdmin } from "../session.js";
import { followWork } from "../setup/progress.js";
import { within } from "../signals.js";

const UNDOING = "A remedy is an ordinary change, and can be undone under Settings, Trend or Lab.";

/**
 * @param {AbortSignal} signal
 * @param {{name: string, etag: string}} sensor
 */
export function screeningTab(signal, sensor) {
  let basedOn = sensor.etag;

  /** @param {Function} advance */
  function run(advance) {
    const ending = within(signal);
    const request = { method: "GET", query: { format: "events" }, signal: ending.signal };
    const outcome = followWork(sensorPath(sensor.name, "/screening"), request, advance);
    return { outcome, cancel: () => ending.abort() };
  }

  /** @param {import("../screening/types.js").Remedy} remedy */
  async function apply(remedy) {
    basedOn = (await post(sensorPath(sensor.name, "/remedies"), remedy, { basedOn })).etag;
  }

  const may = isAdmin() ? { apply, next: h("div", note(UNDOING)) } : {};
  return screeningPanel(signal, { subject: sensor.name, run, ...may });
}
