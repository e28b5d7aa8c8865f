// @ts-check
// What a remedy does in words, and several remedies as one.

import { plural } from "../format.js";

/** @typedef {import("./types.js").Remedy} Remedy */

/** @param {Remedy} remedy */
export function remedyText({ running, inputs = {}, exclude = [], result_shift: shift, labels }) {
  const dropped = Object.keys(inputs).filter((name) => !inputs[name]);
  const added = Object.values(inputs).filter(Boolean);
  const tags = [...new Set(exclude.map(({ tag }) => tag ?? "everything"))];
  const left = tags.length > 3 ? plural(tags.length, "tag") : tags.join(", ");
  return [
    running && `Run only while ${running}.`,
    dropped.length > 0 && `Drop ${dropped.join(", ")}.`,
    ...added.map(({ formula }) => `Use ${formula}.`),
    left && `Exclude ${left} for that time.`,
    shift && `Add ${shift} to the results' times.`,
    labels && `Correct the times of ${plural(labels.length, "result")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/**
 * The findings of one screening share their condition and their shift.
 * @param {Remedy[]} remedies
 * @returns {Remedy}
 */
export function joined(remedies) {
  return {
    ...Object.assign({}, ...remedies),
    inputs: Object.assign({}, ...remedies.map(({ inputs }) => inputs)),
    exclude: remedies.flatMap(({ exclude = [] }) => exclude),
  };
}
