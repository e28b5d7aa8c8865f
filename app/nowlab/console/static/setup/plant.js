// What a file cannot say of the plant: calculated inputs, when it runs, and the spec.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { button } from "../parts/layout.js";
import { formulaField, row, textField } from "../settings/fields.js";
import { runningPart } from "../settings/sensor-parts.js";
import { specFields } from "../settings/target.js";

/** `read(values)` gives them as changes to a sensor's settings. */
export function plantFields() {
  const [calculated, running, spec] = [calculatedInputs(), runningPart({}), specFields({})];
  const element = h(
    "details",
    { class: "plant" },
    h("summary", "Calculated inputs, shutdowns and spec"),
    calculated.element,
    running.fields,
    spec.element,
  );

  function read(values) {
    const { grade, ...target } = spec.read(values);
    return {
      inputs: calculated.read(values),
      target: { ...target, grade: grade || null },
      ...running.read(values),
    };
  }

  return { element, read };
}

function calculatedInputs() {
  const lines = h("div");
  let count = 0;

  function add() {
    const own = `calculated ${count++}`;
    const remove = button("Remove", () => {
      line.remove();
      lines.dispatchEvent(new Event("input", { bubbles: true }));
    });
    const line = row(
      textField("Calculated input", own, null, { size: 14, placeholder: "its name" }),
      formulaField("Formula", `${own} formula`, null, "reflux / feed"),
      remove,
    );
    line.dataset.name = own;
    lines.append(line);
    line.querySelector("input").focus();
  }

  function read(values) {
    const inputs = new Map();
    for (const { name: own } of [...lines.children].map((line) => line.dataset)) {
      const [name, formula] = [values[own], values[`${own} formula`]];
      if (!name) throw new Problem("Name the input, or remove its line.", 0, own);
      if (inputs.has(name)) throw new Problem("This input is named twice.", 0, own);
      if (!formula) throw new Problem("This is needed.", 0, `${own} formula`);
      inputs.set(name, { formula });
    }
    return Object.fromEntries(inputs);
  }

  return { element: [lines, row(button("Add a calculated input", add))], read };
}
