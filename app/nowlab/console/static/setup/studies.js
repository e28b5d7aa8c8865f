// @ts-check
// What a backtest's studies found: the shortlist, and the error with fewer lab results.

import { axis, BOTTOM, grid, LEFT, plot, RIGHT, TOP } from "../charts/plot.js";
import { h, svg } from "../dom.js";
import { NONE, number, percent, plural, signed, titled } from "../format.js";
import { note } from "../parts/layout.js";
import { table } from "../parts/table.js";

/**
 * @typedef {{input: string, chosen: boolean, forced: boolean, picked: number, stand_ins: string[]}} Entry
 * @typedef {{offered: number, results: number, entries: Entry[], errors: number[]}} Shortlist
 * @typedef {{share: number, rmse: number, cost?: number, coverage: number, lab_alone_rmse?: number}} Rate
 */

const MOST_TICKS = 10;

/** @type {(summary: {shortlist?: Shortlist, lab_rates: Rate[]}, unit: string) => unknown[]} */
export function showStudies({ shortlist, lab_rates: rates }, unit) {
  return [shortlist && showShortlist(shortlist, unit), rates.length > 0 && showRates(rates, unit)];
}

/** @type {(shortlist: Shortlist, unit: string) => Element} */
function showShortlist({ offered, results, entries, errors }, unit) {
  /** @type {[string, (one: Entry) => unknown, string?][]} */
  const columns = [
    ["Input", (one) => (one.chosen ? h("strong", one.input) : one.input), "name"],
    ["Chosen", (one) => (one.forced ? "Forced" : one.chosen ? "Yes" : "No")],
    ["Picked when resampled", (one) => percent(one.picked), "number"],
    ["Could stand in", (one) => one.stand_ins.join(", ") || NONE, "wide"],
  ];
  const about = `The newest ${plural(results, "lab result")} chose this list. The score has no look-ahead: each estimate in it used a list that was chosen from earlier results.`;
  const curve = "The quick model that chooses, on results after those that it chose by.";
  const chosen = entries.filter((one) => one.chosen).length;
  return h(
    "section",
    { class: "study", "aria-label": "Shortlist" },
    h("h3", `Shortlist: ${chosen} of ${plural(offered, "input")}`),
    h(
      "div",
      { class: "columns uneven" },
      h("div", table(columns, entries), note(about)),
      errors.length > 0 && h("div", errorCurve(errors, unit), note(curve)),
    ),
  );
}

/** @type {(errors: number[], unit: string) => Element} */
function errorCurve(errors, unit) {
  const x = axis([0, errors.length - 1], LEFT, RIGHT);
  const y = axis([0, ...errors], BOTTOM, TOP);
  const every = Math.ceil(errors.length / MOST_TICKS);
  const counts = [...errors.keys()].filter((count) => count % every === 0);
  const ticks = counts.map((count) => [x.at(count), String(count)]);
  const points = errors.map((error, count) => [x.at(count), y.at(error)]);
  return plot(
    "Error against the number of inputs",
    grid(y, ticks, "Inputs", titled("RMSE", unit)),
    svg("path", { class: "ideal", d: `M${points.join("L")}` }),
    points.map(([cx, cy], count) =>
      svg("circle", { cx, cy, r: 3.5 }, svg("title", number(errors[count], 3))),
    ),
  );
}

/** @type {(rates: Rate[], unit: string) => Element} */
function showRates(rates, unit) {
  /** @type {[string, (one: Rate) => unknown, string?][]} */
  const columns = [
    ["Results", (one) => (one.share === 1 ? "All" : `1 in ${1 / one.share}`)],
    [titled("RMSE", unit), (one) => number(one.rmse, 3), "number"],
    ["Cost", (one) => (one.cost ? `${signed(100 * one.cost, 0)}%` : NONE), "number"],
    ["Interval covers", (one) => percent(one.coverage), "number"],
    [titled("RMSE of the lab alone", unit), (one) => number(one.lab_alone_rmse, 3), "number"],
  ];
  return h(
    "section",
    { class: "study", "aria-label": "With fewer lab results" },
    h("h3", "With fewer lab results"),
    table(columns, rates),
    note("The sensor has the whole history, and fewer results from the start on. All are scored."),
  );
}
