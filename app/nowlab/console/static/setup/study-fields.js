// @ts-check
// The fields that ask a backtest for a shortlist of inputs, and for the error with fewer results.

import { fill, h } from "../dom.js";
import { row } from "../parts/fields.js";
import { checkField, field, input, numberIn, select } from "../parts/forms.js";

/** @typedef {{select?: number, force?: string[], forbid?: string[], lab_rates?: boolean}} Studies */

/** The fields keep what was typed when `offer(names)` lists other inputs. */
export function studyFields() {
  const [force, forbid] = ["force", "forbid"].map((name) =>
    select(null, [], { multiple: true, size: 4, "data-field": name }),
  );
  const most = input("select", { size: 8, placeholder: "all", inputmode: "numeric" });
  const lists = [field("Always choose", force), field("Never choose", forbid)];
  const element = row(
    field("Most inputs", most, "To get a shortlist."),
    lists,
    checkField("Try fewer lab results", "lab_rates", false, "A half, a quarter and an eighth."),
  );
  most.oninput = () => {
    for (const list of lists) list.hidden = !most.value.trim();
  };
  most.oninput();

  /** @param {string[]} names */
  function offer(names) {
    for (const list of [force, forbid]) {
      const before = picked(list);
      fill(
        list,
        names.map((name) => h("option", { value: name, selected: before.includes(name) }, name)),
      );
    }
  }

  /** @type {(values: Record<string, string>) => Studies} */
  function read(values) {
    const count = numberIn(values, "select", "The shortlist's length");
    const wishes = count === null ? {} : { force: picked(force), forbid: picked(forbid) };
    return { select: count, ...wishes, lab_rates: Boolean(values.lab_rates) };
  }

  return { element, offer, read };
}

/** @param {HTMLSelectElement} list */
function picked(list) {
  return Array.from(list.selectedOptions, (option) => option.value);
}
