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
import { ask, tell } from "./dialogs.js";
import { field, input, select, timeInput } from "./forms.js";
import { LAB, LEFT_OUT, labEntry, resultText } from "./lab-entry.js";
import { button, empty, failure, panel, quiet, stacked } from "./layout.js";
import { pagedList } from "./pager.js";
import { table } from "./table.js";

const PAGE = 20;
const STATES = {
  accepted: () => quiet("Accepted"),
  confirmed: () => "Confirmed",
  ...LEFT_OUT,
  retracted: () => "Retracted",
};
const ACTIONS = {
  confirm: ["Confirm", "The model will learn from it, however odd it looks."],
  retract: ["Retract", "The model is rebuilt without it. It stays on record and can be restored."],
  restore: ["Restore", "It counts again, like any other result of its time."],
};
const OUTDATED =
  "Nothing was stored. Someone has changed the sensor's settings, perhaps its unit or time zone. Reload the page, and enter it again.";

function explain(problem) {
  throw problem.field === "based_on" ? new Problem(OUTDATED, problem.status) : problem;
}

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
    // What was typed is in the unit and the zone of these settings.
    const sent = post("labels", { sensor: sensor.name, ...label }, { basedOn: sensor.digest });
    // After a conflict too, so that the list shows what the other person did.
    const [receipt] = (await sent.catch(explain).finally(() => void refresh())).labels;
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
    sensor.batch && ["Batch", (one) => one.batch],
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
    result.confirmable && act("confirm"),
    button("Correct", () => correct(sensor, result, send)),
    act("retract"),
  ];
}

function correct(sensor, result, send) {
  const [drawn, until] = [result.time, result.end].map((time) =>
    time ? stamp(time, sensor.timezone) : "",
  );
  const optional = (control) => Object.assign(control, { required: false });
  const time = timeInput("time", drawn);
  const fields = [
    field(
      titled("Result", sensor.target.unit),
      input("value", { value: `${result.qualifier}${result.value}`, required: true }),
    ),
    sensor.batch
      ? field("Sample drawn", optional(time), "If empty with another batch, that batch's end.")
      : field("Sample drawn", time),
    (sensor.batch || result.batch) && field("Batch", input("batch", { value: result.batch })),
    (!sensor.batch || until) &&
      field("Composite until", optional(timeInput("end", until)), "Empty for a spot sample."),
    !sensor.batch &&
      field("Analyser", input("source", { value: result.source }), `Or "${LAB}".`),
    field("Note", input("note", { value: result.note })),
  ];
  const which = { id: result.id, revision: result.revision, action: "correct" };
  ask("Correct this result", fields.filter(Boolean), "Save", (values) => {
    // A time that was not edited goes as it is stored: as text it has lost its offset and fraction.
    const time = values.time === drawn ? result.time : values.time || undefined;
    const end = (values.end === until ? result.end : values.end) || (result.end && time);
    const source = values.source === "" ? LAB : values.source;
    return send({ ...which, ...values, time, end: end || undefined, source });
  });
}
