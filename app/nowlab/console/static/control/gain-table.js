// A version's gains, how far the data support them, and what to do where they do not.

import { h } from "../dom.js";
import { decimals, fixed, interval, NONE, number, percent, signed } from "../format.js";
import { badge } from "../parts/condition.js";
import { DELAY_COLUMNS } from "../parts/inputs.js";
import { advice, note, quiet, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";

const CAUSES = {
  feedback: "answers the lab",
  tied_to_feedback: "cancelled by a handle",
  collinear: "moves with another",
  constant: "has not moved",
  few_results: "too few results",
  disputed: "far from a linear fit",
  not_examined: "not examined",
};
const FEW = 4; // more rows may have to be scrolled to

/** The largest effect first. `shadow` is the version whose gains stand beside them, if any. */
export function gainTable({ gains, approved }, shadow = null) {
  const effect = (one) => Math.abs(one.gain * one.step);
  const rows = [...gains].sort((one, other) => effect(other) - effect(one));
  // Until someone approves a version, the service compares with the one that is held.
  const compared = approved ? "Since approved" : gains.some((one) => one.change) && "Against serving";
  const columns = [
    ["Input", (one) => one.tag, "name"],
    ["Gain", (one) => stacked(h("strong", fixed(one.gain, placesOf(one))), one.unit), "number"],
    ["Identified", support, "support"],
    ["90% interval", (one) => range(one, [one.lower, one.upper]), "number"],
    compared && [compared, change, "number"],
    shadow && [`Shadow v${shadow}`, (one) => fixed(one.shadow_gain, placesOf(one)), "number"],
    ["Bounds", bounds, "number"],
    ["Spread", spread, "number"],
    ...DELAY_COLUMNS,
  ];
  const open = rows.filter((one) => !one.identified && one.cause !== "no_effect").length;
  const describe = (one) => ({ "data-key": one.tag });
  return [
    h("div", { class: "long" }, table(columns, rows, describe)),
    rows.length > FEW && note(`${rows.length} inputs, of which ${open} not identified.`),
    advice(rows.map((one) => one.advice).filter(Boolean)),
  ];
}

/** One count of decimals for a row, so that a gain near zero does not show digits of noise. */
function placesOf({ gain, lower, upper }) {
  return decimals(Math.max(Math.abs(gain), (upper - lower) / 2), 3);
}

function range(one, [lower, upper]) {
  return lower === null ? quiet(NONE) : interval({ lower, upper }, placesOf(one));
}

function spread(one) {
  const ends = new Set(one.spread?.map((end) => fixed(end, placesOf(one))));
  return ends.size === 1 ? quiet("None") : range(one, one.spread ?? [null, null]);
}

function support({ identified, cause, spread }) {
  if (cause === "no_effect") return badge("off", "No effect shown");
  if (identified && spread?.[0] < 0 && spread[1] > 0) return stacked(badge("uncertain", "On average"), "changes sign");
  return identified ? badge("good", "Yes") : stacked(badge("uncertain", "No"), CAUSES[cause]);
}

function change(one) {
  if (!one.change) return quiet(one.change === 0 ? "Same" : NONE);
  const share = Math.abs(one.change / one.approved_gain);
  return stacked(signed(one.change, placesOf(one)), share >= 0.005 && share < 10 && percent(share));
}

function bounds({ bounds: [low, high], contradicts_bound: contradicted, data_gain: found }) {
  if (low === null && high === null) return quiet(NONE);
  const [least, most] = [low, high].map((end) => String(end).replace(/^-/, "−"));
  const text = low === null ? `≤ ${most}` : high === null ? `≥ ${least}` : `${least} to ${most}`;
  return stacked(text, contradicted && badge("uncertain", `Data say ${number(found, 3)}`));
}
