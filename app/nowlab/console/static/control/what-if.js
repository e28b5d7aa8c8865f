// Where the quality is heading, and what steps in the inputs would do. Nothing is stored.

import { call, get, Problem } from "../api.js";
import { stepResponse } from "../charts/step-response.js";
import { fill, h, patch } from "../dom.js";
import { decimalsOf, fixed, interval, signed, stamp, titled, withUnit } from "../format.js";
import { badge, complaints, conditionOf } from "../parts/condition.js";
import { field, form, input, numberIn, select } from "../parts/forms.js";
import { rankedInputs } from "../parts/inputs.js";
import { button, note, panel, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { poll } from "../poll.js";
import { unanswered } from "./unanswered.js";

const UNTRUSTED = "What it starts from must not be taken for the plant's present value.";

export function whatIfPanel(signal, sensor) {
  const [fields, box] = [h("div", { class: "steps" }), h("div")];
  const inputs = rankedInputs(sensor).filter((tag) => !tag.kind); // numbers alone have none
  let steps = []; // each is [input, size]

  const refresh = poll(signal, {
    every: 5000,
    load(request) {
      const changes = Object.fromEntries(steps.map(([tag, size]) => [tag.name, size]));
      return Promise.all([
        call("POST", "what-if", { body: { sensor: sensor.name, changes }, signal: request }),
        get("overview", { sensor: sensor.name }, request),
      ]);
    },
    show([answer, { sensors, time }]) {
      answer.steppable.filter((name) => !inputs.some((tag) => tag.name === name)).forEach(offer);
      patch(box, outlook(sensor, answer, steps, conditionOf(sensors[0], time, false)));
    },
    fail: (problem) => patch(box, unanswered(problem)),
  });

  /** A tag that only a formula or a sensor upstream reads. */
  function offer(name) {
    const value = inputs.push({ name }) - 1;
    fields.querySelectorAll("select").forEach((one) => one.append(h("option", { value }, name)));
    another.disabled = false;
  }
  function addFields() {
    fields.append(stepFields(inputs, fields.children.length));
    another.disabled = fields.children.length === inputs.length;
  }
  function clear() {
    fill(fields);
    addFields();
    steps = [];
    refresh();
  }
  function simulate(values) {
    steps = stepsIn(values, inputs, fields.children.length);
    refresh();
  }

  const another = button("Add an input", addFields);
  addFields();
  const asking = form(fields, "Show response", simulate, [another, button("Clear", clear)]);
  asking.hidden = !inputs.length;
  return { element: panel("What if", [asking, box]), refresh };
}

function stepFields(inputs, row) {
  const choices = inputs.map((tag, index) => [index, titled(tag.name, tag.unit)]);
  const chosen = select(`input ${row}`, choices);
  chosen.value = row;
  const size = input(`step ${row}`, { size: 10, placeholder: "such as -0.5" });
  return h("div", { class: "fields" }, field("Input", chosen), field("Step", size));
}

function stepsIn(values, inputs, rows) {
  const steps = new Map();
  for (let row = 0; row < rows; row++) {
    const [tag, size] = [inputs[values[`input ${row}`]], numberIn(values, `step ${row}`, "A step")];
    if (size === null) continue;
    if (steps.has(tag)) throw new Problem(`${tag.name} is chosen twice.`, 0, `input ${row}`);
    steps.set(tag, size);
  }
  return [...steps];
}

/** `present` is the condition of the estimate that it starts from. */
function outlook({ target, timezone }, answer, steps, present) {
  const inherits = !present.trusted && answer.status !== "bad";
  const why = [inherits && UNTRUSTED, ...complaints(answer.reasons)].filter(Boolean);
  const status = inherits ? badge(present.level, present.word) : badge(answer.status);
  const verdict = h("p", status, " ", why.join(" "));
  if (answer.settled === null) return verdict;
  const places = decimalsOf({ ...answer, value: answer.settled });
  const kind = (inherits || answer.status === "bad") && "value untrusted";
  const text = (value, write = fixed) => withUnit(write(value, places), target.unit);
  const amount = (value) => h("span", { class: kind }, text(value));
  const settled = () => stacked(h("strong", amount(answer.settled)), interval(answer, places));
  const stepped = steps.length > 0;
  const columns = [
    ["Estimate", () => amount(answer.value), "time"],
    ["Heading for", stepped ? () => amount(answer.heading) : settled, "time"],
    stepped && ["Change", () => text(answer.change, signed), "time"],
    stepped && ["Settles at", settled, "time"],
  ];
  const moves = steps.map(([tag, size]) => `${tag.name} by ${withUnit(String(size), tag.unit)}`);
  return [
    h("div", { class: "outlook" }, table(columns, [answer])),
    verdict,
    answer.response.length > 1
      ? stepResponse(answer, stepped, target)
      : note("This model has no dead time or lag, so it answers a step at once."),
    note(
      `From the sample of ${stamp(answer.time, timezone)}, by version ${answer.model.version}. `,
      stepped && `It moves ${moves.join(" and ")}. `,
      "Inputs without a step stand still.",
    ),
  ];
}
