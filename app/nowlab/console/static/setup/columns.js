// Step 2: say which column the lab measures, and which ones the sensor may use.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { count, NONE, number, percent, withUnit } from "../format.js";
import { badge } from "../parts/condition.js";
import { field, form, input, select } from "../parts/forms.js";
import { button, note, panel } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { methodField } from "../parts/method-field.js";

const SPARSE = 0.5; // a column filled less than this share of the fullest is probably a lab's

export function columnsStep({ history, lab }, changed, run) {
  const { columns, rows } = history.outline;
  const fullest = Math.max(...columns.map((column) => column.count));
  const isSparse = (column) => column.count < SPARSE * fullest;
  const usable = (column) => !isSparse(column) && column.low < column.high && !column.same_as;
  const boxes = new Map(
    columns.map((one) => [
      one,
      h("input", { type: "checkbox", checked: usable(one), "aria-label": `Use ${one.name}` }),
    ]),
  );
  const targets = (lab ?? history).outline.columns;
  const target = select("target", [["", "Choose…"], ...targets.map((one) => one.name)], {
    required: true,
  });
  const unit = input("unit", { size: 8 });
  const likely = lab ? targets : targets.filter((column) => column.count > 0 && isSparse(column));
  target.value = likely.length === 1 ? likely[0].name : "";

  function settleTarget() {
    unit.value = targets.find((column) => column.name === target.value)?.unit ?? "";
    for (const [column, box] of boxes) {
      box.disabled = column.name === target.value;
      box.checked &&= !box.disabled;
    }
  }
  target.onchange = settleTarget;
  settleTarget();

  const tick = (state) => () => {
    boxes.forEach((box) => (box.checked = state && !box.disabled));
    changed();
  };
  const content = [
    h(
      "div",
      { class: "fields" },
      field("Lab column", target),
      field("Unit", unit),
      field("Lowest possible", input("low", { size: 8, placeholder: "optional" })),
      field("Highest possible", input("high", { size: 8, placeholder: "optional" })),
      field(
        "Lab delay",
        input("lab_delay", { required: true, size: 8, placeholder: "such as 4h" }),
        "From drawing to result.",
      ),
      methodField({ offered: (one) => one.task === "regression" && !one.needs_source }),
    ),
    note(
      "Use only inputs that the plant reports live. Another lab value, or a copy of this one, would flatter the backtest.",
    ),
    h("div", { class: "limited" }, columnTable(boxes, rows)),
  ];
  const element = form(content, "Run backtest", (values) => {
    const inputs = columns
      .filter((column) => boxes.get(column).checked)
      .map((column) => column.name);
    if (!inputs.length) throw new Problem("Tick at least one input.");
    // Without a list the service takes every other column, which keeps the address short.
    const all = [...boxes.values()].every((box) => box.checked || box.disabled);
    run({ ...values, inputs: all ? [] : inputs });
  });
  element.oninput = changed;
  const tools = h(
    "div",
    { class: "group" },
    button("Tick all", tick(true)),
    button("Tick none", tick(false)),
  );
  return panel("2. Target and inputs", element, tools);
}

function columnTable(boxes, rows) {
  const range = ({ low, high, unit }) =>
    low === null ? NONE : withUnit(`${number(low)} to ${number(high)}`, unit);
  const twin = ({ same_as: other }) => other && [" ", badge("uncertain", `Repeats ${other}`)];
  const columns = [
    ["Input", (column) => [h("label", boxes.get(column), " ", column.name), twin(column)], "wide"],
    ["Values", (column) => count(column.count), "number"],
    ["Filled", (column) => percent(column.count / rows), "number"],
    ["Range", range, "number"],
  ];
  return table(columns, [...boxes.keys()]);
}
