// The target's part of a sensor's settings: its name, its limits and its spec.

import { h } from "../dom.js";
import { checkField, field, select } from "../parts/forms.js";
import { note, panel } from "../parts/layout.js";
import { asTag, chosen, namedLines, rangeFields, rangeIn, row, showBy, textField } from "../parts/fields.js";
import { compact } from "./tag-list.js";

const SPECS = [
  ["", "None"],
  ["range", "One for all"],
  ["grades", "One for each grade"],
];
const SPEC_ENDS = ["Low spec", "High spec"];

export function targetPart(sensor) {
  const target = asTag(sensor.target ?? "");
  const name = textField("Name", "target", target.name, { size: 28 });
  const keep = checkField("It is the same quality: keep its lab results", "same_target");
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
  const lines = namedLines("grade", (own, [name, ends] = []) => [
    textField("Grade", own, name, { size: 20 }),
    rangeFields(SPEC_ENDS, own, ends),
  ]);
  const hint = "The tag that says which grade runs. If empty, the one input that is text.";
  const grades = h(
    "div",
    { class: "grades" },
    lines.element,
    textField("Grade tag", "target.grade", grade, {}, hint),
  );
  (given === "grades" ? Object.entries(spec) : [undefined]).forEach((entry) => lines.add(entry));
  showBy(kind, { range, grades });

  function read(values) {
    if (values.spec === "grades") {
      const each = lines.read(values, (own) => rangeIn(values, own));
      return { spec: each, grade: values["target.grade"] };
    }
    return { spec: values.spec ? rangeIn(values, "spec range") : null, grade: null };
  }

  return { element: [row(field("Spec", kind), range), grades], read };
}
