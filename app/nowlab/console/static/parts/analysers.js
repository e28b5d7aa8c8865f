// How each analyser stands against the lab, and whether it corrects the estimate.

import { count, decimals, duration, NONE, number, signed, withUnit } from "../format.js";
import { badge } from "./condition.js";
import { panel } from "./layout.js";
import { table } from "./table.js";

const STATES = {
  calibrating: ["off", "Calibrating"],
  in_use: ["good", "In use"],
  drifting: ["uncertain", "Drifting"],
  unused: ["off", "Not used"],
};

export function analyserPanel({ learned: { analysers }, target: { unit } }) {
  if (!analysers) return null;
  const time = (length) => (length === null ? NONE : duration(length));
  const offset = (one) => signed(one.offset, decimals(Math.abs(one.offset), 3));
  const columns = [
    ["Analyser", (one) => one.name, "name"],
    ["State", (one) => badge(...STATES[one.state])],
    ["Offset from the lab", (one) => withUnit(offset(one), unit), "number"],
    ["Lab results compared", (one) => count(one.compared), "number"],
    ["Noise", (one) => withUnit(number(one.noise, 3), unit), "number"],
    ["Delay", (one) => time(one.delay), "number"],
    ["Interval", (one) => time(one.interval), "number"],
  ];
  return panel("Analysers", table(columns, analysers));
}
