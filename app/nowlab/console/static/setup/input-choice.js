// The history's columns as inputs. Each is ticked unless something speaks against it.

import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { count, NONE, number, percent, withUnit } from "../format.js";
import { badge } from "../parts/condition.js";
import { note } from "../parts/layout.js";
import { table } from "../parts/table.js";

const SPARSE = 0.5; // a column filled less than this share of the fullest is probably a lab's
const SHOWN_VALUES = 4;

export class InputChoice {
  #rows;
  #ticks;
  #fullest;
  #grade;
  #target = "";
  #copies = h("div");

  /** `ticks` holds the user's own choices, by column. They win. */
  constructor({ columns: plain, categories, spectra, rows }, ticks) {
    const columns = [...spectra, ...plain];
    this.#ticks = ticks;
    this.#fullest = Math.max(...columns.map((column) => column.count));
    this.#grade = categories.find((one) => !one.doubt)?.name;
    this.#rows = [...categories, ...columns].map((column) => ({
      copies: {},
      ...column,
      remark: h("div", { class: "below" }),
      box: h("input", {
        type: "checkbox",
        "aria-label": `Use ${column.name}`,
        onchange: ({ target }) => ticks.set(column.name, target.checked),
      }),
    }));
    const listed = table(
      [
        ["Input", (row) => [h("label", { class: "ticked" }, row.box, row.name), row.remark], "wide"],
        ["Filled", (row) => `${percent(row.count / rows)} (${count(row.count)})`, "number"],
        ["Values", valuesText, "values"],
      ],
      this.#rows,
    );
    this.element = [h("div", { class: "limited" }, listed), this.#copies];
  }

  isSparse = (column) => column.count < SPARSE * this.#fullest;

  settle(target = this.#target) {
    this.#target = target;
    for (const row of this.#rows) {
      const disabled = row.name.toLowerCase() === target.toLowerCase();
      const doubt = disabled ? null : this.#doubt(row);
      const checked = !disabled && (this.#ticks.get(row.name) ?? !doubt);
      Object.assign(row.box, { disabled, checked });
      fill(row.remark, doubt ?? (row.values && "Text, taken as a grade."));
    }
    // In a long list their rows are out of sight.
    const copies = this.#rows.filter((row) => !row.box.disabled && this.#copy(row));
    const names = copies.map((row) => row.name).join(", ");
    fill(this.#copies, names ? note(`Copies of the lab value start unticked: ${names}.`) : null);
  }

  /** Text, and a copy of the lab value, are ticked only one by one. */
  tickAll(state) {
    for (const row of this.#rows.filter(({ box }) => !box.disabled)) {
      if (!state || !(row.values || this.#copy(row))) this.#ticks.set(row.name, state);
    }
    this.settle();
  }

  ticked = () => this.#rows.filter(({ box }) => box.checked).map((row) => row.name);

  /** An empty list stands for the service's own choice, which keeps the address short. */
  chosen() {
    const ticked = this.ticked();
    if (!ticked.length) throw new Problem("Tick at least one input.");
    const usual = (row) =>
      !row.values && !this.#copy(row) && (row.box.checked || row.box.disabled);
    return this.#rows.every(usual) ? [] : ticked;
  }

  #copy(row) {
    return Object.hasOwn(row.copies, this.#target) && row.copies[this.#target];
  }

  #doubt(row) {
    if (row.values) return row.name === this.#grade ? null : (row.doubt ?? "Tick it if it matters.");
    if (this.#copy(row)) return [badge("uncertain", "Copy"), " ", this.#copy(row)];
    if (this.isSparse(row)) return "It is mostly blank, as a lab's column would be.";
    if (row.channels) return null;
    return row.low < row.high ? null : "It never changes.";
  }
}

function valuesText({ values, low, high, unit, channels, ends }) {
  if (channels) return `A spectrum of ${count(channels)} channels, ${ends.join(" to ")}`;
  if (values) return values.slice(0, SHOWN_VALUES).join(", ") + (values[SHOWN_VALUES] ? ", …" : "");
  return low === null ? NONE : withUnit(`${number(low)} to ${number(high)}`, unit);
}
