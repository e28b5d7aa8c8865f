// @ts-check
// The readings that a wrong clock kept out of a sensor's or an asset's history.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { saveAnswer } from "../downloads.js";
import { plural, stamp } from "../format.js";
import { ask } from "../parts/dialogs.js";
import { chosen, row, textField } from "../parts/fields.js";
import { field, select } from "../parts/forms.js";
import { button, failure, note, panel } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { mayChange } from "../session.js";

/**
 * @typedef {Record<string, number | string | null>} Values
 * @typedef {{time: string, arrived: string, cause: keyof typeof CAUSES, values: Values}} Misdated
 * @typedef {{name: string, timezone: string}} Owner
 */

const SHOWN_SAMPLES = 8;
const SHOWN_TAGS = 6;
const CAUSES = {
  ahead: "Stamped ahead",
  conflict: "Another reading has this time",
  implausible: "The time cannot be right",
};

/**
 * It is empty while there are none.
 * @param {AbortSignal} signal
 * @param {string} path
 * @param {Owner} owner
 */
export function misdatedPanel(signal, path, owner) {
  const element = h("div", { class: "slot" });
  const listPath = `${path}/misdated`;
  const csv = { format: "csv", timezone: owner.timezone };

  function refresh(outcome = "") {
    get(listPath, { limit: SHOWN_SAMPLES }, signal).then(
      (page) => show(page, outcome),
      (problem) => signal.aborted || fill(element, failure(problem)),
    );
  }

  /** @type {(page: {misdated: Misdated[], next: string | null}, outcome: string) => void} */
  function show({ misdated, next }, outcome) {
    const any = misdated.length > 0;
    const content = [
      outcome && h("p", { role: "status" }, outcome),
      any && table(columnsIn(owner.timezone), misdated.slice(0, SHOWN_SAMPLES)),
      any && note("No model reads these.", next && " The CSV also has those that came later."),
    ];
    const tools = any && [
      button("CSV", () => saveAnswer(listPath, csv, `${owner.name}-misdated.csv`)),
      mayChange() && button("Restore…", () => askToRestore(listPath, misdated[0].cause, refresh)),
    ];
    fill(element, (any || outcome) && panel("Misdated readings", content, tools));
  }

  refresh();
  return element;
}

/** @type {(zone: string) => [string, (one: Misdated) => string, string][]} */
const columnsIn = (zone) => [
  ["Arrived", (one) => stamp(one.arrived, zone), "time"],
  ["Stamped", (one) => stamp(one.time, zone), "time"],
  ["Why", (one) => CAUSES[one.cause], ""],
  ["Readings", (one) => listed(one.values), "wide"],
];

/** @param {Values} values */
function listed(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null);
  const shown = given.slice(0, SHOWN_TAGS).map(([tag, value]) => `${tag} ${value}`);
  return shown.join(", ") + (given.length > SHOWN_TAGS ? ", …" : "");
}

/** @type {(listPath: string, cause: string, done: (outcome: string) => void) => void} */
function askToRestore(listPath, cause, done) {
  const time = { placeholder: "YYYY-MM-DD hh:mm" };
  const hint = "Such as -70s, 1h or 0. With arrival, each gets the time at which it arrived.";
  const content = [
    field("Those set aside as", chosen(select("cause", Object.entries(CAUSES)), cause)),
    textField("Add to their stamps", "shift", null, { required: true }, hint),
    row(textField("Arrived from", "start", null, time), textField("To", "end", null, time)),
    note("With no range, all of those are restored. They replace no stored reading."),
  ];
  ask("Restore misdated readings", content, "Restore", async (/** @type {object} */ query) => {
    const { restored, left } = await post(`${listPath}/restore`, undefined, { query });
    const rest = ` ${left} stay here: their new time has another reading, or lies ahead.`;
    done(`Restored ${plural(restored, "reading")}.${left ? rest : ""}`);
  });
}
