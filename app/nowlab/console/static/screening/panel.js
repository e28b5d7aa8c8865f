// @ts-check
// A screening on the page: its progress, and then its findings, remedies and plots.

import { fill, h } from "../dom.js";
import { count, plural, stamp } from "../format.js";
import { button, failure, note, quiet, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { workPanel } from "../setup/work-panel.js";
import { explorer } from "./explorer.js";
import { joined, remedyText } from "./remedies.js";
import { kindText } from "./types.js";

/**
 * @typedef {import("./types.js").Finding} Finding
 * @typedef {import("./types.js").Screening} Screening
 * @typedef {(remedy: import("./types.js").Remedy) => unknown} Apply
 */

const STAGES = { working: "Reading the history…", done: "Screened" };

/**
 * `run` and `failed` are as for `workPanel`. Without `apply`, remedies are only shown.
 * @param {AbortSignal} signal
 * @param {{subject: string, run: Function, apply?: Apply, next?: Node, failed?: Function}} parts
 */
export function screeningPanel(signal, { subject, run, apply, next, failed }) {
  /** @param {{screening: Screening}} outcome */
  const show = ({ screening }) => [showScreening(signal, screening, apply), next];
  const work = { title: "Screening", name: "Screening", stages: STAGES };
  return workPanel(signal, { ...work, subject, run, show, failed });
}

/**
 * @param {AbortSignal} signal
 * @param {Screening} screening
 * @param {Apply} [apply]
 */
function showScreening(signal, screening, apply) {
  const { findings, timezone, samples, results, notes } = screening;
  const plots = explorer(signal, screening);
  const [list, tools] = [h("div", { class: "long" }), h("span")];
  const outcome = h("div", { role: "status" });
  /** @type {Set<string>} */
  const applied = new Set(); // several stops have one remedy
  const isOpen = (/** @type {Finding} */ one) => !applied.has(JSON.stringify(one.remedy));

  /** @param {Finding[]} chosen */
  async function mend(chosen) {
    fill(outcome);
    list.inert = tools.inert = true;
    try {
      await apply(joined(chosen.map(({ remedy }) => remedy)));
      for (const { remedy } of chosen) applied.add(JSON.stringify(remedy));
      draw();
    } catch (problem) {
      fill(outcome, failure(problem));
    } finally {
      list.inert = tools.inert = false;
    }
  }

  /** @type {[string, (one: Finding) => unknown, string][]} */
  const columns = [
    ["Kind", (one) => kindText(one.kind), "name"],
    ["When", (one) => when(one, timezone), "time"],
    ["Finding", (one) => stacked(one.message, remedyText(one.remedy)), "wide"],
    [
      "",
      (one) => [
        button("Show", () => plots.zoomTo(one)),
        apply && (isOpen(one) ? button("Apply", () => mend([one])) : quiet(" Applied")),
      ],
      "buttons",
    ],
  ];

  function draw() {
    const [open, top] = [findings.filter(isOpen), list.firstElementChild?.scrollTop];
    fill(tools, apply && open.length > 0 && button("Apply all", () => mend(open)));
    fill(list, findings.length > 0 && table(columns, findings));
    list.firstElementChild?.scrollTo({ top });
  }

  draw();
  const found = findings.length ? plural(findings.length, "finding") : "No finding";
  const headline = `${found} in ${count(samples)} samples and ${plural(results, "lab result")}. `;
  const remarks = notes.map((text) => note(text));
  return [h("p", { class: "verdict" }, headline, tools), outcome, list, remarks, plots.element];
}

/**
 * @param {Finding} finding
 * @param {string} zone
 */
function when({ start, end }, zone) {
  const minute = (/** @type {string} */ time) => stamp(time, zone).slice(0, 16);
  return start && stacked(minute(start), end !== start && `to ${minute(end)}`);
}
