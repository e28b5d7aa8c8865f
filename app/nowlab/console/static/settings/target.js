// The target's part of a sensor's settings: its name, its limits and its spec.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { checkField, field, select } from "../parts/forms.js";
import { button, note, panel } from "../parts/layout.js";
import { asTag, chosen, rangeFields, rangeIn, row, showBy, textField } from "./fields.js";
import { compact } from "./tag-list.js";

const SPECS = [
  ["", "None"],
  ["range", "One for all"],
  ["grades", "One for each grade"],
];
const SPEC_ENDS = ["Low spec", "High spec"];

export function targetPart(sensor) {
  const target = asTag(sensor.target ?? "");
  const name = textField("Name", "target", target.name);
  const keep = checkField("It is the same quality: keep its lab results", "same_target", true);
  const spec = specFields(target);
  name.oninput = (event) => {
    const typed = event.target.value.trim().toLowerCase();
    keep.hidden = !typed || [typed, ""].includes(target.name.toLowerCase());
  };
  keep.hidden = true;
  const fields = [
    row(
      name,
      textField("Unit", "target.unit", target.unit, { size: 7 }),
      rangeFields(["Lowest possible", "Highest possible"], "target.limits", target.limits),
    ),
    keep,
    spec.element,
    note(
      "Estimates stay within what is possible. A spec clips nothing: it gives the chance of being off spec.",
    ),
  ];

  function read(values) {
    if (!values.target) return { target: null };
    const own = { name: values.target, unit: values["target.unit"] };
    const limits = rangeIn(values, "target.limits");
    return { target: compact({ ...target, ...own, limits, ...spec.read(values) }) };
  }

  const query = (values) => ({ rename_target: !keep.hidden && "same_target" in values });
  return { element: panel("Target", fields), read, query };
}

export function specFields({ spec, grade }) {
  const given = !spec ? "" : Array.isArray(spec) ? "range" : "grades";
  const kind = chosen(select("spec", SPECS, { "data-field": "target.spec" }), given);
  const range = row(rangeFields(SPEC_ENDS, "spec range", given === "range" ? spec : null));
  const lines = h("div");
  let count = 0;

  function add([name, ends] = []) {
    const own = `spec ${count++}`;
    const remove = button("Remove", () => {
      line.remove();
      lines.dispatchEvent(new Event("input", { bubbles: true }));
    });
    const line = row(
      textField("Grade", own, name, { size: 14 }),
      rangeFields(SPEC_ENDS, own, ends),
      remove,
    );
    line.dataset.name = own;
    lines.append(line);
  }

  const hint = "The tag that says which grade runs. If empty, the one input that is text.";
  const grades = h(
    "div",
    { class: "grades" },
    lines,
    row(button("Add a grade", () => add())),
    textField("Grade tag", "target.grade", grade, {}, hint),
  );
  (given === "grades" ? Object.entries(spec) : [undefined]).forEach((entry) => add(entry));
  showBy(kind, { range, grades });

  function read(values) {
    if (values.spec === "grades") {
      return { spec: gradesIn(values, lines), grade: values["target.grade"] };
    }
    return { spec: values.spec ? rangeIn(values, "spec range") : null, grade: null };
  }

  return { element: [row(field("Spec", kind), range), grades], read };
}

function gradesIn(values, lines) {
  const grades = new Map();
  for (const { name } of [...lines.children].map((line) => line.dataset)) {
    if (!values[name]) throw new Problem("Name the grade, or remove its line.", 0, name);
    if (grades.has(values[name])) throw new Problem("This grade is named twice.", 0, name);
    grades.set(values[name], rangeIn(values, name));
  }
  return Object.fromEntries(grades);
}
