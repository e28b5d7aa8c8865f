// Lab results: enter, correct, confirm, retract and restore them.

import { Problem, get, post, sensorPath } from "../api.js";
import { fill, h } from "../dom.js";
import { saveHistory } from "../downloads.js";
import {
  decimalsOf,
  duration,
  fixed,
  labValue,
  NONE,
  seconds,
  stamp,
  titled,
  withUnit,
} from "../format.js";
import { mayLabel } from "../session.js";
import { badge } from "./condition.js";
import { ask, tell } from "./dialogs.js";
import { field, input, select, timeInput } from "./forms.js";
import { LAB, labEntry, resultText } from "./lab-entry.js";
import { button, empty, failure, panel, quiet, stacked } from "./layout.js";
import { pagedList } from "./pager.js";
import { table } from "./table.js";

const PAGE = 20;
const STATES = {
  accepted: () => quiet("Accepted"),
  confirmed: () => "Confirmed",
  suspect: () => badge("uncertain", "Suspect"),
  waiting: () => badge("off", "Waiting"),
  unused: () => badge("off", "Not used"),
  retracted: () => "Retracted",
};
const ACTIONS = {
  confirm: ["Confirm", "The model will learn from it, however odd it looks."],
  retract: ["Retract", "The model is rebuilt without it. It stays on record and can be restored."],
  restore: ["Restore", "The model will learn from it again."],
};

export function labResults(signal, sensor, changed) {
  const trouble = h("div");
  const source = select("source", [[LAB, "Lab"]], {
    "aria-label": "Show results of",
    hidden: true,
    onchange: () => restart(),
  });
  const { list, pager, refresh, restart } = pagedList(signal, {
    every: 3000,
    async load(end, request) {
      const path = sensorPath(sensor.name, "/comparisons");
      const { labels, more } = await get(path, { limit: PAGE, end, source: source.value }, request);
      offerAnalysers(source, sensor);
      return { rows: labels, next: more ? labels.at(-1).time : null };
    },
    show: (rows) =>
      rows.length
        ? resultTable(sensor, rows, send)
        : empty(
            source.value === LAB ? "There are no lab results yet." : "It has posted no results.",
          ),
  });

  async function send(label) {
    // After a conflict too, so that the list shows what the other person did.
    const [receipt] = (await post("labels", { sensor: sensor.name, ...label }).finally(refresh))
      .labels;
    if (receipt.outcome === "no_result")
      throw new Problem("Give a value, such as 0.42 or <0.5.", 0, "value");
    changed();
    entry.recheck();
    return receipt;
  }

  const entry = mayLabel()
    ? labEntry(signal, sensor, send, (one) => buttons(sensor, one, send))
    : null;
  const save = () =>
    saveHistory(sensor, "labels", { timezone: sensor.timezone }).catch((problem) =>
      fill(trouble, failure(problem)),
    );
  const tools = [source, pager, button("CSV", save, { title: "Save all lab results" })];
  return panel("Lab results", [entry?.element, trouble, list], tools);
}

/** An analyser reports so often that its results would bury the lab's, so each has its own list. */
function offerAnalysers(choice, { learned: { analysers = [] } }) {
  const offered = [...choice.options].map((one) => one.value);
  const added = analysers.filter(({ name }) => !offered.includes(name));
  choice.append(...added.map(({ name }) => h("option", { value: name }, name)));
  choice.hidden = choice.length === 1;
}

function resultTable(sensor, results, send) {
  const { unit } = sensor.target;
  const served = ({ estimate }) =>
    estimate ? withUnit(fixed(estimate.value, decimalsOf(estimate)), unit) : quiet(NONE);
  const earlier = ({ superseded }) =>
    superseded.length > 0 && `was ${withUnit(superseded.at(-1), unit)}`;
  const sample = ({ id, time, batch }) =>
    [!id.startsWith(time) && id, batch && `batch ${batch}`].filter(Boolean).join(", ");
  const history = (one) => one.revision > 1 && button("History", () => showRevisions(sensor, one));
  return table(
    [
      ["Drawn", (one) => stacked(stamp(one.time, sensor.timezone), composite(one)), "time"],
      results.some(sample) && ["Sample", sample, "sample"],
      sensor.learned.analysers && ["Source", (one) => one.source],
      [
        "Result",
        (one) =>
          stacked(h("span", { class: "result" }, withUnit(labValue(one), unit)), earlier(one)),
        "number",
      ],
      ["Estimate then", served, "number"],
      ["State", state, "wide"],
      ["", (one) => [history(one), mayLabel() && buttons(sensor, one, send)], "buttons"],
    ],
    results,
    (one) => ({ class: one.state, "data-key": one.id }),
  );
}

const composite = ({ time, end }) =>
  end && `composite of ${duration(seconds(end) - seconds(time))}`;

function state(result) {
  const reason = result.state !== "retracted" && result.reason;
  return stacked(STATES[result.state](), [reason && `${reason} `, result.note]);
}

function showRevisions(sensor, result) {
  const when = (time) => (time ? stamp(time, sensor.timezone) : quiet(NONE));
  const columns = [
    ["When, who", (one) => stacked(when(one.made_at), one.actor), "time"],
    ["Action", (one) => one.action],
    ["Drawn", (one) => stacked(when(one.time), one.time && composite(one)), "time"],
    ["Result", (one) => withUnit(labValue(one), sensor.target.unit), "number"],
    ["Note", (one) => one.note, "wide"],
  ];
  tell("Revisions", table(columns, result.revisions));
}

function buttons(sensor, result, send) {
  const subject = `${resultText(sensor, result)}.`;
  const act = (action) => {
    const [verb, effect] = ACTIONS[action];
    return button(verb, () =>
      ask(`${verb} this result?`, [h("p", subject), h("p", effect)], verb, () =>
        send({ id: result.id, revision: result.revision, action }),
      ),
    );
  };
  if (result.state === "retracted") return act("restore");
  return [
    ["suspect", "unused"].includes(result.state) && act("confirm"),
    button("Correct", () => correct(sensor, result, send)),
    act("retract"),
  ];
}

function correct(sensor, result, send) {
  const [drawn, until] = [result.time, result.end].map(
    (time) => time && stamp(time, sensor.timezone),
  );
  const fields = [
    field(
      titled("Result", sensor.target.unit),
      input("value", { value: `${result.qualifier}${result.value}`, required: true }),
    ),
    field("Sample drawn", timeInput("time", drawn)),
    until && field("Composite until", timeInput("end", until)),
    field("Note", input("note", { value: result.note })),
  ];
  const which = { id: result.id, revision: result.revision, action: "correct" };
  // A time that was not edited is not sent: as text it has lost its offset and its fraction.
  const edited = (text, shown) => (text === shown ? undefined : text);
  ask("Correct this result", fields, "Save", ({ value, time, end, note }) =>
    send({ ...which, value, note, time: edited(time, drawn), end: edited(end, until) }),
  );
}
