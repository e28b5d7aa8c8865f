// @ts-check
// Lists the connectors and the receivers of notifications, with their state and last error.

import { call, get } from "../api.js";
import { h, patch } from "../dom.js";
import { count, stamp } from "../format.js";
import { badge } from "../parts/condition.js";
import { ask } from "../parts/dialogs.js";
import { button, empty, failure, panel, quiet, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { poll } from "../poll.js";
import { isAdmin } from "../session.js";

/**
 * @typedef {object} Connector
 * @property {string} name
 * @property {string} kind
 * @property {keyof typeof STATES} state
 * @property {string} since
 * @property {string} replica
 * @property {string | null} last_error
 * @property {string | null} last_error_at
 * @property {Record<string, number>} counts
 */

const STATES = {
  starting: ["off", "Starting"],
  running: ["good", "Running"],
  failing: ["bad", "Failing"],
  stopped: ["bad", "Stopped"],
  gone: ["bad", "Gone"],
};
const NONE_YET = "No connector has run yet. Start the service with --connectors and their file.";

/** @param {AbortSignal} signal */
export function connectorsPage(signal) {
  const list = h("div", empty("Loading…"));
  /** @type {[string, (one: Connector) => unknown, string?][]} */
  const columns = [
    ["Name", (one) => stacked(one.name, `${one.kind}, on ${one.replica}`), "name"],
    ["State (UTC)", stateCell, "time"],
    ["Counts", countsCell],
    ["Last error (UTC)", errorCell, "wide"],
    ["", (one) => mayForget(one) && button("Forget…", () => forget(one, refresh)), "buttons"],
  ];
  /** @type {(one?: Connector) => object} */
  const describe = (one) => ({ "data-key": one.name });
  const refresh = poll(signal, {
    every: 2000,
    load: (/** @type {AbortSignal} */ request) => get("connectors", {}, request),
    show: (/** @type {{connectors: Connector[]}} */ { connectors }) =>
      patch(list, connectors.length ? table(columns, connectors, describe) : empty(NONE_YET)),
    fail: (/** @type {Error} */ problem) => patch(list, failure(problem)),
  });
  return [
    h("div", { class: "title" }, h("h1", "Connectors")),
    panel("Connectors and receivers", list),
  ];
}

/** @param {Connector} one */
function stateCell({ state, since }) {
  const [level, word] = STATES[state];
  return stacked(badge(level, word), `since ${stamp(since, "UTC")}`);
}

/** @param {Connector} one */
function countsCell({ counts }) {
  return Object.entries(counts).map(([what, total]) => h("div", `${what}:\u00a0${count(total)}`));
}

/** @param {Connector} one */
function errorCell({ last_error: error, last_error_at: time }) {
  return error ? stacked(error, stamp(time, "UTC")) : quiet("None");
}

/** @param {Connector} one */
function mayForget({ state }) {
  return isAdmin() && (state === "stopped" || state === "gone");
}

/** @type {(one: Connector, refresh: () => void) => void} */
function forget({ name }, refresh) {
  const effect = "It leaves this list, and nobody is told of it, until it runs again.";
  ask(`Forget ${name}?`, h("p", effect), "Forget", async () => {
    await call("DELETE", "connectors", { query: { name } });
    refresh();
  });
}
