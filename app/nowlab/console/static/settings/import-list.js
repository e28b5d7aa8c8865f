// @ts-check
// The imports and removals of a sensor or an asset, each with its Undo.

import { call, get } from "../api.js";
import { h } from "../dom.js";
import { plural, stamp } from "../format.js";
import { ask, tell } from "../parts/dialogs.js";
import { button, empty, note, panel, quiet, stacked } from "../parts/layout.js";
import { pagedList } from "../parts/pager.js";
import { table } from "../parts/table.js";
import { isAdmin } from "../session.js";

/**
 * @typedef {object} Import
 * @property {number} id
 * @property {"import" | "removal"} kind
 * @property {"partial" | "done" | "undoing" | "undone"} state
 * @property {string} made_at
 * @property {string} actor
 * @property {string | null} file_name
 * @property {string[]} sensors
 * @property {number} samples
 * @property {number} updated_samples
 * @property {number} labels
 * @property {number} replaced_readings
 * @property {number} replaced_labels
 * @property {string[]} new_tags
 * @property {string | null} first_time
 * @property {string | null} last_time
 * @property {string | null} undone_by
 * @property {number} kept_readings
 * @property {number} kept_labels
 * @property {string[]} [kept_tags]
 */

export const IMPORTED = "imported"; // the window's event, once a file is stored
const PAGE = 8;

/**
 * @param {AbortSignal} signal
 * @param {{sensor?: string, asset?: string}} owner
 * @param {string} zone
 * @param {() => void} [undone]
 */
export function importList(signal, owner, zone, undone = () => {}) {
  /** @type {[string, (one: Import) => unknown, string?][]} */
  const columns = [
    ["When, who", (one) => stacked(stamp(one.made_at, zone), one.actor), "time"],
    ["What", (one) => stacked(title(one), contents(one, zone)), "wide"],
    ["", action],
  ];
  const { list, pager, refresh } = pagedList(signal, {
    every: 10_000,
    /** @type {(before: number, request: AbortSignal) => Promise<object>} */
    async load(before, request) {
      const { imports } = await get("imports", { ...owner, limit: PAGE + 1, before }, request);
      return { rows: imports.slice(0, PAGE), next: imports[PAGE] && imports[PAGE - 1].id };
    },
    show: (/** @type {Import[]} */ rows) =>
      rows.length ? table(columns, rows) : empty("No import is on record."),
  });
  addEventListener(IMPORTED, () => refresh(), { signal });

  /** @param {Import} one */
  function action(one) {
    if (one.state === "undone") return quiet(`Undone by ${one.undone_by}`);
    const label = one.state === "undoing" ? "Finish the undo…" : "Undo…";
    return isAdmin() && button(label, () => askToUndo(one), { "data-import": one.id });
  }

  /** @param {Import} one */
  function askToUndo(one) {
    const effect =
      one.kind === "removal"
        ? "The readings come back, except where others have been stored since."
        : "What it added goes, and what it replaced comes back. What was given or corrected later stays.";
    const content = [
      h("p", `${title(one)}: ${contents(one, zone)}`),
      h("p", effect),
      one.sensors.length > 0 && note(`These are retrained: ${one.sensors.join(", ")}.`),
    ];
    ask(`Undo ${one.kind} ${one.id}?`, content, "Undo", async () => {
      const kept = whatStays(await call("DELETE", `imports/${one.id}`));
      refresh();
      undone();
      if (kept) tell("Undone", h("p", `These stay, since they are newer or in use: ${kept}.`));
    });
  }

  return panel("Imports", list, pager);
}

/** @param {Import} one */
function title({ id, kind, file_name: name }) {
  return kind === "removal" ? `Removal ${id}` : `Import ${id}${name ? ` of ${name}` : ""}`;
}

/** @type {(one: Import, zone: string) => string} */
function contents(one, zone) {
  const parts = counted({
    [one.kind === "removal" ? "sample" : "new sample"]: one.samples,
    "changed sample": one.updated_samples,
    "lab result": one.labels,
  });
  const replaced = counted({ reading: one.replaced_readings, result: one.replaced_labels });
  return [
    parts,
    one.first_time && ` from ${stamp(one.first_time, zone)} to ${stamp(one.last_time, zone)}.`,
    replaced && ` It replaced ${replaced}.`,
    one.new_tags.length ? ` New tags: ${one.new_tags.join(", ")}.` : "",
  ].join("");
}

/** @param {Import} one */
function whatStays({ kept_readings: reading, kept_labels: results, kept_tags: tags = [] }) {
  const named = tags.map((tag) => `the tag ${tag}`);
  return [counted({ reading, "lab result": results }), ...named].filter(Boolean).join(", ");
}

/** @param {Record<string, number>} counts by noun */
export function counted(counts) {
  const some = Object.entries(counts).filter(([, many]) => many > 0);
  return some.map(([noun, many]) => plural(many, noun)).join(", ");
}
