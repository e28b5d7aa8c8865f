// The gains of the version that serves, and its equation.

import { get, sensorPath } from "../api.js";
import { h, patch } from "../dom.js";
import { saveAnswer } from "../downloads.js";
import { stamp } from "../format.js";
import { ask } from "../parts/dialogs.js";
import { field, select } from "../parts/forms.js";
import { button, empty, note, panel } from "../parts/layout.js";
import { poll } from "../poll.js";
import { declareButton } from "./declarations.js";
import { gainTable } from "./gain-table.js";
import { unanswered } from "./unanswered.js";

const FORMATS = [
  ["st", "Structured Text (IEC 61131-3)"],
  ["csv", "Table (CSV)"],
];

export function gainsPanel(signal, sensor) {
  const box = h("div", empty("Loading…"));
  const equation = button("Equation…", () => askForEquation(sensor), { disabled: true });
  const refresh = poll(signal, {
    every: 5000,
    load: (request) => get(sensorPath(sensor.name, "/gains"), {}, request),
    show(answer) {
      equation.disabled = false;
      patch(box, gainTable(answer, answer.shadow_version), provenance(answer, sensor));
    },
    fail(problem) {
      equation.disabled = true;
      patch(box, unanswered(problem));
    },
  });
  return { element: panel("Gains", box, [equation, declareButton(sensor)]), refresh };
}

function provenance({ model, approved }, { timezone }) {
  return note(
    `Steady-state gains of version ${model.version} of ${model.method}. Spread is the least and most over operating points. `,
    approved
      ? `Version ${approved.version} was approved by ${approved.actor} on ${stamp(approved.time, timezone)}.`
      : "No version has been approved.",
  );
}

function askForEquation({ name }) {
  const about = note(
    "A fallback that runs in the control system, with the present bias and no status. A model that is not linear gives the equation of its linear member, if it has one. That differs from the estimate.",
  );
  ask("Save the equation", [field("Format", select("format", FORMATS)), about], "Save", (query) =>
    saveAnswer(sensorPath(name, "/equation"), query, `${name}-equation.${query.format}`),
  );
}
