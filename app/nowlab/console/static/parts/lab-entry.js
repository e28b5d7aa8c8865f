// The form for a new lab result, and what becomes known about it afterwards.

import { get, Problem, sensorPath } from "../api.js";
import { h, patch } from "../dom.js";
import { labValue, ofBatch, stamp, titled, withUnit } from "../format.js";
import { poll } from "../poll.js";
import { badge } from "./condition.js";
import { ask } from "./dialogs.js";
import { field, inlineForm, input, suggestions, timeInput } from "./forms.js";
import { button } from "./layout.js";

export const LAB = "lab"; // the source of a result that names none
const WATCHED = 10; // of the results that were entered last
const OUTCOMES = { stored: "Stored.", unchanged: "This result was already stored." };

export const resultText = ({ target, timezone }, result) =>
  `${withUnit(labValue(result), target.unit)}, drawn ${stamp(result.time, timezone)}${ofBatch(result)}`;

/** `send(label)` gives a receipt, and `actions(result)` the buttons for a result. */
export function labEntry(signal, sensor, send, actions) {
  const warnings = h("div", { role: "alert" });
  let entered = []; // each is {id, time}

  // Without limits, a typo is known only once the model has seen it, or its sample has come.
  const recheck = poll(signal, {
    every: 2000,
    load: (request) => Promise.all(entered.map((one) => stored(sensor, one, request))),
    show(results) {
      const suspects = results.filter((one) => one?.state === "suspect");
      patch(warnings, suspects.map(warning));
    },
    fail() {}, // the list under the form reports it
  });

  const warning = (result) =>
    h(
      "div",
      { class: "advice", "data-key": result.id },
      h("p", badge("uncertain", "Suspect"), ` ${resultText(sensor, result)}. ${result.reason}`),
      h("p", { class: "actions" }, actions(result)),
    );

  async function enter(values, element) {
    const label = Object.fromEntries(Object.entries(values).filter(([, text]) => text));
    const receipt = await send({ ...label, revision: 0 }).catch((problem) => {
      if (problem.field !== "revision") throw problem;
    });
    const accept = ({ id }) => {
      entered = [...entered.filter((one) => one.id !== id), { id, time: label.time }].slice(
        -WATCHED,
      );
      recheck();
      element.reset();
    };
    if (receipt && !receipt.detail) {
      accept(receipt);
      return OUTCOMES[receipt.outcome];
    }
    const earlier = await stored(sensor, { ...label, id: receipt?.id ?? label.id });
    if (earlier?.state !== "retracted") throw taken(sensor, earlier);
    askToRestore(sensor, earlier, label, (change) => send(change).then(accept));
  }

  const entry = inlineForm(fields(sensor), "Enter result", enter);
  return { element: [entry, warnings], recheck };
}

function fields(sensor) {
  const [drawn, until] = [timeInput("time"), timeInput("end")];
  Object.assign(until, { required: false, placeholder: "optional" });
  const analysers = (sensor.learned.analysers ?? []).map(({ name }) => name);
  return [
    field("Sample drawn", drawn),
    button("Now", () => (drawn.value = stamp(Date.now() / 1000, sensor.timezone))),
    field(titled("Result", sensor.target.unit), input("value", { required: true, size: 8 })),
    field("Sample id", input("id", { size: 10, placeholder: "optional" })),
    sensor.batch && field("Batch", input("batch", { size: 8 })),
    !sensor.batch && [
      field("Composite until", until),
      field("Analyser", input("source", { size: 10, placeholder: "the lab", list: "analysers" })),
      suggestions("analysers", analysers),
    ],
    field("Note", input("note", { size: 14, placeholder: "optional" })),
  ];
}

/** The result with that id, or else the one that has none, among those drawn at that time. */
async function stored({ name }, { id, time, end, batch = "", source = LAB }, request) {
  const { labels } = await get(sensorPath(name, "/labels"), { start: time, end: time }, request);
  const unnamed = (one) =>
    one.id.startsWith(one.time) &&
    one.batch === batch &&
    !one.end === !end &&
    one.source.toLowerCase() === source.toLowerCase();
  return labels.find((one) => (id ? one.id === id : unnamed(one)));
}

function taken(sensor, earlier) {
  const which = earlier ? resultText(sensor, earlier) : "a result that was drawn at another time";
  const advice = "Use Correct or Restore on its row, or give this one another sample id.";
  return new Problem(`Nothing was stored. This sample has ${which}. ${advice}`, 0, "id");
}

function askToRestore(sensor, earlier, { value, note }, send) {
  const { id, revision } = earlier;
  const differs = value !== labValue(earlier) && Number(value) !== earlier.value;
  const content = [
    h(
      "p",
      `Nothing was stored yet. This sample has a retracted result: ${resultText(sensor, earlier)}.`,
    ),
    differs &&
      h("p", `It will be restored, and corrected to ${withUnit(value, sensor.target.unit)}.`),
  ];
  ask("Restore this result?", content, "Restore", async () => {
    await send({ id, revision, action: "restore" });
    if (differs || note) await send({ id, revision: revision + 1, action: "correct", value, note });
  });
}
