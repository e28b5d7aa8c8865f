// Step 2: say which column the lab measures, and which ones the sensor may use.

import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { count, NONE, number, percent, withUnit } from "../format.js";
import { badge } from "../parts/condition.js";
import { durationField, field, form, input, numberIn, select, valuesOf } from "../parts/forms.js";
import { button, note, panel } from "../parts/layout.js";
import { methodField } from "../parts/method-field.js";
import { table } from "../parts/table.js";

const SPARSE = 0.5; // a column filled less than this share of the fullest is probably a lab's

/** What the user has said so far. It outlasts a new reading of the files. */
export const newDraft = () => ({ values: {}, typedUnit: null, ticks: new Map() });

export function columnsStep(outline, draft, changed, run) {
  const inputs = new InputChoice(outline, draft.ticks);
  const targets = (outline.lab ?? outline).columns;
  const names = targets.map((one) => one.name);
  const target = select("target", [["", "Choose…"], ...names], { required: true });
  const unit = input("unit", { size: 8, oninput: () => (draft.typedUnit = unit.value) });
  const likely = outline.lab ? targets : targets.filter((one) => one.count && inputs.isSparse(one));
  if (names.includes(draft.values.target)) target.value = draft.values.target;
  else if (likely.length === 1) target.value = likely[0].name;

  function settleTarget() {
    unit.value = draft.typedUnit || (targets.find((one) => one.name === target.value)?.unit ?? "");
    inputs.settle(target.value);
  }
  target.onchange = settleTarget;
  settleTarget();

  const limit = (name) =>
    input(name, { size: 8, placeholder: "optional", value: draft.values[name] });
  const content = [
    h(
      "div",
      { class: "fields" },
      field("Lab column", target),
      field("Unit", unit),
      field("Lowest possible", limit("low")),
      field("Highest possible", limit("high")),
      durationField("Lab delay", "lab_delay", {
        value: draft.values.lab_delay,
        required: true,
        hint: "From drawing to result.",
      }),
      methodField({
        offered: (one) => one.task === "regression" && !one.needs_source,
        first: draft.values.method,
      }),
    ),
    note(
      "Use only inputs that the plant reports live. Another lab value, or a copy of this one, would flatter the backtest.",
    ),
    h("div", { class: "limited" }, inputs.element),
  ];
  const element = form(content, "Run backtest", (values) =>
    run({
      ...values,
      low: numberIn(values, "low", "The lowest value"),
      high: numberIn(values, "high", "The highest value"),
      inputs: inputs.chosen(),
    }),
  );
  element.oninput = () => {
    Object.assign(draft.values, valuesOf(element));
    changed();
  };
  const tick = (state) => () => {
    inputs.tickAll(state);
    changed();
  };
  const tools = h(
    "div",
    { class: "group" },
    button("Tick all", tick(true)),
    button("Tick none", tick(false)),
  );
  return panel("2. Target and inputs", element, tools);
}

/** The history's columns. Each is ticked unless something speaks against it, or the user has. */
class InputChoice {
  #rows;
  #ticks;
  #fullest;
  #target = "";

  constructor({ columns, rows }, ticks) {
    this.#ticks = ticks;
    this.#fullest = Math.max(...columns.map((column) => column.count));
    this.#rows = columns.map((column) => ({
      ...column,
      doubt: h("span"),
      box: h("input", {
        type: "checkbox",
        "aria-label": `Use ${column.name}`,
        onchange: ({ target }) => ticks.set(column.name, target.checked),
      }),
    }));
    const range = ({ low, high, unit }) =>
      low === null ? NONE : withUnit(`${number(low)} to ${number(high)}`, unit);
    this.element = table(
      [
        ["Input", (row) => [h("label", row.box, " ", row.name), row.doubt], "wide"],
        ["Filled", (row) => `${percent(row.count / rows)} (${count(row.count)})`, "number"],
        ["Range", range, "number"],
      ],
      this.#rows,
    );
  }

  isSparse = (column) => column.count < SPARSE * this.#fullest;

  settle(target = this.#target) {
    this.#target = target;
    for (const row of this.#rows) {
      const disabled = row.name.toLowerCase() === target.toLowerCase();
      const doubt = disabled ? null : this.#doubt(row);
      const checked = !disabled && (this.#ticks.get(row.name) ?? !doubt);
      Object.assign(row.box, { disabled, checked });
      fill(row.doubt, doubt && h("div", { class: "below" }, doubt));
    }
  }

  /** A copy of the lab value is ticked only by itself. */
  tickAll(state) {
    for (const row of this.#rows.filter(({ box }) => !box.disabled)) {
      this.#ticks.set(row.name, state && !this.#copy(row));
    }
    this.settle();
  }

  /** With no list the service takes all but the copies, which keeps the address short. */
  chosen() {
    const ticked = this.#rows.filter(({ box }) => box.checked).map((row) => row.name);
    if (!ticked.length) throw new Problem("Tick at least one input.");
    const usual = this.#rows.every(({ box }) => box.checked || box.disabled);
    return usual && !this.#rows.some((row) => row.box.checked && this.#copy(row)) ? [] : ticked;
  }

  #copy(row) {
    return Object.hasOwn(row.copies, this.#target) && row.copies[this.#target];
  }

  #doubt(row) {
    if (this.#copy(row)) return [badge("uncertain", "Copy"), " ", this.#copy(row)];
    if (this.isSparse(row)) return "It is mostly blank, as a lab's column would be.";
    return row.low < row.high ? null : "It never changes.";
  }
}
