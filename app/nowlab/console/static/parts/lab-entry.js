// The form for a new lab result, and what becomes known about it afterwards.

import { get, Problem, sensorPath } from "../api.js";
import { h, patch } from "../dom.js";
import { isTyped, labValue, ofBatch, stamp, titled, withUnit } from "../format.js";
import { poll } from "../poll.js";
import { guard } from "../unsaved.js";
import { badge } from "./condition.js";
import { ask } from "./dialogs.js";
import { field, inlineForm, input, suggestions, timeInput, valuesOf } from "./forms.js";
import { button } from "./layout.js";

export const LAB = "lab"; // the source of a result that names none
const WATCHED = 10; // of the results that were entered last
const OUTCOMES = { stored: "Stored.", unchanged: "This result was already stored." };
export const LEFT_OUT = {
  suspect: () => badge("uncertain", "Suspect"),
  waiting: () => badge("off", "Waiting"),
  unused: () => badge("off", "Not used"),
};

export const resultText = ({ target, timezone }, result) =>
  `${withUnit(labValue(result), target.unit)}, drawn ${stamp(result.time, timezone)}${ofBatch(result)}`;

/** `send(label)` gives a receipt, and `actions(result)` the buttons for a result. */
export function labEntry(signal, sensor, send, actions) {
  const warnings = h("div", { role: "alert" });
  let entered = []; // each is {id, time, source}

  // Without limits, a typo is known only once the model has seen it, or its sample has come.
  // Some reasons to leave a result out are known only after the next training job.
  const recheck = poll(signal, {
    every: 2000,
    load: (request) => Promise.all(entered.map((one) => compared(sensor, one, request))),
    show(results) {
      const leftOut = results.filter((one) => ["suspect", "unused"].includes(one?.state));
      patch(warnings, leftOut.map(warning));
    },
    fail() {}, // the list under the form reports it
  });

  const warning = (result) =>
    h(
      "div",
      { class: "advice", "data-key": result.id },
      h("p", LEFT_OUT[result.state](), ` ${resultText(sensor, result)}. ${result.reason}`),
      h("p", { class: "actions" }, actions(result)),
    );

  async function enter(values, element) {
    const label = Object.fromEntries(Object.entries(values).filter(([, text]) => text));
    const receipt = await send({ ...label, revision: 0 }).catch((problem) => {
      if (problem.field !== "revision") throw problem;
    });
    const accept = ({ id }) => {
      const { time, source } = label;
      entered = [...entered.filter((one) => one.id !== id), { id, time, source }].slice(-WATCHED);
      recheck();
      element.reset();
    };
    if (receipt && !receipt.detail) {
      accept(receipt);
      return [OUTCOMES[receipt.outcome], receipt.reason && ` It is not used for now. ${receipt.reason}`];
    }
    const earlier = await stored(sensor, { ...label, id: receipt?.id ?? label.id });
    if (earlier?.state !== "retracted") throw taken(sensor, earlier);
    askToRestore(sensor, earlier, label, send, accept);
  }

  const entry = inlineForm(fields(sensor), "Enter result", enter);
  guard(entry, () => Object.values(valuesOf(entry)).some(Boolean));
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

async function compared({ name }, { id, time, source }, request) {
  const query = { start: time, end: time, source };
  const { labels } = await get(sensorPath(name, "/comparisons"), query, request);
  return labels.find((one) => one.id === id);
}

/** The result with that id, or else the one that has none, among those drawn at that time. */
async function stored({ name }, { id, time, end, batch = "", source = LAB }) {
  const { labels } = await get(sensorPath(name, "/labels"), { start: time, end: time });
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

/** It comes back as it was just typed, also where a field was left empty. */
function askToRestore(sensor, earlier, label, send, accept) {
  let { id, revision } = earlier;
  const { value, time, end, batch = "", source = LAB, note } = label;
  const edits = [
    value !== labValue(earlier) &&
      Number(value) !== earlier.value && [{ value }, `to ${withUnit(value, sensor.target.unit)}`],
    sensor.batch && batch !== earlier.batch && [{ batch }, batch ? `to batch ${batch}` : "to no batch"],
    !isTyped(earlier.end ?? earlier.time, end ?? time, sensor.timezone) &&
      [{ end: end ?? time }, end ? `to a composite until ${end}` : "to a spot sample"],
    source.toLowerCase() !== earlier.source.toLowerCase() && [{ source }, `to the source ${source}`],
  ].filter(Boolean);
  const content = [
    h(
      "p",
      `Nothing was stored yet. This sample has a retracted result: ${resultText(sensor, earlier)}.`,
    ),
    edits.length > 0 &&
      h("p", `It will be restored, and corrected ${edits.map(([, text]) => text).join(", and ")}.`),
  ];
  ask("Restore this result?", content, "Restore", async () => {
    const restored = await send({ id, revision, action: "restore" });
    const correction = Object.assign({ time, value, note }, ...edits.map(([fields]) => fields));
    if (edits.length || note) {
      // If the service refuses what was typed, the retracted result must not stay in use.
      await send({ id, revision: restored.revision, action: "correct", ...correction }).catch(
        async (problem) => {
          if (problem.status === 422) {
            ({ revision } = await send({ id, revision: restored.revision, action: "retract" }));
          }
          throw problem;
        },
      );
    }
    accept(restored);
  });
}
