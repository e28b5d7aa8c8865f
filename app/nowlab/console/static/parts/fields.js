// Fields that several settings share.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { NAME, field, input, numberIn } from "./forms.js";
import { button } from "./layout.js";

export const row = (...fields) => h("div", { class: "fields" }, fields);
export const asTag = (tag) => (typeof tag === "string" ? { name: tag } : tag);
export const listIn = (text) => text.split(/[,\s]+/).filter(Boolean);

export function textField(label, name, value, more = {}, hint = null) {
  return field(label, input(name, { value, ...more }), hint);
}

export function chosen(control, value) {
  control.value = value;
  return control;
}

/** Two numbers, either of which may be left open. */
export function rangeFields([low, high], name, ends) {
  const fields = [low, high].map((label, end) =>
    textField(label, `${name} ${end}`, ends?.[end], {
      size: 9,
      placeholder: "none",
      "data-field": end ? null : name,
    }),
  );
  return h("div", { class: "pair" }, fields);
}

export function rangeIn(values, name) {
  const ends = [0, 1].map((end) => numberIn(values, `${name} ${end}`, "This"));
  if ((ends[0] ?? -Infinity) < (ends[1] ?? Infinity)) return ends;
  throw new Problem("This must be above the low one.", 0, `${name} 1`);
}

export function formulaField(label, name, value, example) {
  const more = { class: "formula", placeholder: `such as ${example}` };
  return textField(label, name, value, more);
}

/** Whether the problem concerns the tag of that name in the list `key`. */
export const isOfTag = ({ message }, key, name) =>
  [`${name}: `, `${key}.${name}.`, `${key}.${name}: `].some((start) => message.startsWith(start));

/** The problem as one of a formula's field, with the cursor at the mistake; null if it is not. */
export function atItsPlace(problem, control) {
  const [, place, why] = /at character (\d+) (\(.*)/s.exec(problem.message) ?? [];
  if (!place) return null;
  const start = [...control.value.trim()].slice(0, place - 1).join("").length;
  const indent = control.value.length - control.value.trimStart().length;
  control.setSelectionRange(indent + start, indent + start + 1);
  return new Problem(`At character ${place} ${why}`, problem.status, control.name);
}

/**
 * Lines that the user adds and removes. `fields(own, given)` builds one, whose first control is
 * named `own` and names it. `read(values, rest)` gives an object of each line's `rest(own)`.
 */
export function namedLines(noun, fields) {
  const lines = h("div");
  const owns = () => [...lines.children].map((line) => line.dataset.name);
  let count = 0;

  function add(given) {
    const own = `${noun} ${count++}`;
    const remove = button("Remove", () => {
      line.remove();
      lines.dispatchEvent(new Event("input", { bubbles: true }));
    });
    const line = row(fields(own, given), remove);
    line.dataset.name = own;
    lines.append(line);
    line.querySelector("input").focus();
  }

  function read(values, rest) {
    const found = new Map();
    for (const own of owns()) {
      if (!values[own]) throw new Problem(`Name the ${noun}, or remove its line.`, 0, own);
      if (found.has(values[own])) throw new Problem(`This ${noun} is named twice.`, 0, own);
      found.set(values[own], rest(own));
    }
    return Object.fromEntries(found);
  }

  return { element: [lines, row(button(`Add a ${noun}`, () => add()))], lines, add, read };
}

/** Show each of `parts` only while `control` has its key as value. */
export function showBy(control, parts) {
  const show = () =>
    Object.entries(parts).forEach(([value, part]) => (part.hidden = control.value !== value));
  control.addEventListener("change", show);
  show();
}

/** For a sensor's, an asset's or a key's name, which stands in addresses. */
export function nameField(label, value = null) {
  return textField(label, "name", value, { required: true, ...NAME });
}
