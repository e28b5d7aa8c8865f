// What a file cannot say of the plant: calculated inputs, when it runs, and the spec.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { atItsPlace, formulaField, isOfTag, namedLines, textField } from "../parts/fields.js";
import { samplePointPart } from "../settings/sample-point.js";
import { runningPart } from "../settings/sensor-parts.js";
import { specFields } from "../settings/target.js";

/**
 * `read(values)` gives them as changes to settings. `claim(problem)` finds a formula's.
 * `apply(remedy)` fills in what a remedy from screening says of them.
 */
export function plantFields() {
  const [calculated, running, spec] = [calculatedInputs(), runningPart({}), specFields({})];
  const samplePoint = samplePointPart({});
  const element = h(
    "details",
    { class: "plant" },
    h("summary", "Calculated inputs, shutdowns and spec"),
    calculated.element,
    running.fields,
    samplePoint.fields,
    spec.element,
  );

  function read(values) {
    const { grade, ...target } = spec.read(values);
    return {
      inputs: calculated.read(values),
      target: { ...target, grade: grade || null },
      ...running.read(values),
      ...samplePoint.read(values),
    };
  }

  function apply({ running: condition, inputs = {} }) {
    const added = Object.entries(inputs).filter(([, own]) => own);
    element.open ||= Boolean(condition || added.length);
    if (condition) running.setFormula(condition);
    for (const [name, { formula }] of added) calculated.add({ name, formula });
  }

  const claim = (problem) =>
    calculated.claim(problem) || running.claim(problem) || samplePoint.claim(problem);
  return { element, read, claim, apply };
}

function calculatedInputs() {
  const { element, lines, add, read } = namedLines("calculated input", (own, given) => [
    textField("Calculated input", own, given?.name, { size: 14, placeholder: "its name" }),
    formulaField("Formula", `${own} formula`, given?.formula, "reflux / feed"),
  ]);

  function formulaIn(values, own) {
    if (!values[`${own} formula`]) throw new Problem("This is needed.", 0, `${own} formula`);
    return { formula: values[`${own} formula`] };
  }

  function claim(problem) {
    const pairs = [...lines.children].map((line) => [...line.querySelectorAll("input")]);
    const [, formula] = pairs.find(([name]) => isOfTag(problem, "inputs", name.value.trim())) ?? [];
    return formula && atItsPlace(problem, formula);
  }

  return { element, claim, add, read: (values) => read(values, (own) => formulaIn(values, own)) };
}
