// The parts of a sensor's settings form, but for its target and its lists of tags.

import { Problem } from "../api.js";
import { h } from "../dom.js";
import { checkField, durationField, field, input, numberIn, select } from "../parts/forms.js";
import { note, panel } from "../parts/layout.js";
import { methodField } from "../parts/method-field.js";
import { zoneField } from "../parts/zone-field.js";
import { sensorLink } from "../routes.js";
import {
  atItsPlace,
  chosen,
  formulaField,
  listIn,
  rangeFields,
  rangeIn,
  row,
  showBy,
  textField,
} from "../parts/fields.js";

const RUNNING = [
  ["", "Always"],
  ["tag", "While a tag is in a range"],
  ["formula", "While a formula holds"],
];
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

export function runningPart({ running }) {
  const given = !running ? "" : typeof running === "string" ? "formula" : "tag";
  const kind = chosen(select("runs", RUNNING), given);
  const tag = row(
    textField("Tag", "running.tag", running?.tag, { size: 14 }),
    rangeFields(["Above", "Below"], "running", [running?.above, running?.below]),
  );
  const text = given === "formula" ? running : "";
  const formula = formulaField("Condition", "running.formula", text, "feed > 10 and pump == 1");
  showBy(kind, { tag, formula });

  function read(values) {
    if (values.runs !== "tag") return { running: values.runs ? values["running.formula"] : null };
    const [above, below] = rangeIn(values, "running");
    return { running: { tag: values["running.tag"], above, below } };
  }

  function setFormula(condition) {
    formula.querySelector("input").value = condition;
    chosen(kind, "formula").dispatchEvent(new Event("change"));
  }

  const claim = (problem) =>
    problem.message.startsWith("running") && atItsPlace(problem, formula.querySelector("input"));
  const fields = [row(field("The plant runs", kind), tag), formula];
  const effect = note("At other times estimates are bad, and nothing is learned.");
  return { element: panel("Running", [fields, effect]), fields, read, claim, setFormula };
}

export function labPart({ lab_delay: delay, lab_schedule: schedule }) {
  const weekdays = ticks("Only on", WEEKDAYS, (day) => day.toLowerCase(), schedule?.weekdays);
  const months = ticks("Only in", MONTHS, (_, index) => index + 1, schedule?.months);
  // With no delay no unit is chosen, so that a typed 4 cannot pass as seconds.
  const late = {
    value: delay === "0s" ? "0" : delay,
    required: true,
    hint: "How late imported results arrived.",
  };
  const due = { value: schedule?.every, hint: "If empty, its rhythm is learned." };
  const fields = [
    row(
      durationField("Lab delay", "lab_delay", late),
      durationField("A result is due every", "lab_schedule.every", due),
    ),
    weekdays.element,
    months.element,
  ];

  function read(values) {
    const every = values["lab_schedule.every"];
    const only = { weekdays: weekdays.read(values), months: months.read(values) };
    if (!every && Object.values(only).flat().length) {
      throw new Problem("Days and months need this too.", 0, "lab_schedule.every");
    }
    return {
      lab_delay: values.lab_delay,
      lab_schedule: every ? { ...schedule, every, ...only } : null,
    };
  }

  return { element: panel("Lab", fields), read };
}

function ticks(title, labels, valueOf, ticked = []) {
  const boxes = labels.map((one, at) => checkField(one, one, ticked.includes(valueOf(one, at))));
  return {
    element: h(
      "div",
      { class: "ticks", role: "group", "aria-label": title },
      h("small", title),
      boxes,
    ),
    read: (values) => labels.flatMap((one, at) => (one in values ? valueOf(one, at) : [])),
  };
}

export function modelPart({ name, method, params, coverage, dynamics, batch }) {
  const overrides = Object.keys(params).length ? JSON.stringify(params) : "";
  const isBatch = checkField("It estimates each batch's final quality", "batch", Boolean(batch));
  const offsets = textField(
    "Take values at",
    "batch.offsets",
    batch?.offsets.join(", "),
    { placeholder: "such as 10min, 1h" },
    "Times from a batch's start. If empty, it takes summaries.",
  );
  isBatch.onchange = () => (offsets.hidden = !isBatch.querySelector("input").checked);
  isBatch.onchange();
  const shownCoverage = Number((100 * coverage).toPrecision(10));
  const fields = [
    row(
      methodField({ first: method }),
      textField("Interval coverage (%)", "coverage", shownCoverage, { size: 5, required: true }),
    ),
    field("Params", input("params", { value: overrides }), "Overrides of what is tuned, as JSON."),
    checkField("Learn dead times and lags", "dynamics", dynamics),
    isBatch,
    offsets,
    note(
      "Gains, known dynamics, critical inputs and what a lab result may change are declared under ",
      h("a", { href: sensorLink(name, "control") }, "Control"),
      ".",
    ),
  ];
  const read = (values) => ({
    method: values.method ?? method, // the list of methods comes later
    params: paramsIn(values),
    coverage: coverageIn(values),
    dynamics: "dynamics" in values,
    batch: "batch" in values ? { ...batch, offsets: listIn(values["batch.offsets"]) } : null,
  });
  return { element: panel("Model", fields), read };
}

function coverageIn(values) {
  const percent = numberIn(values, "coverage", "This");
  if (percent >= 50 && percent <= 99) return Number((percent / 100).toPrecision(10));
  throw new Problem("This must be from 50 to 99.", 0, "coverage");
}

function paramsIn({ params }) {
  try {
    return JSON.parse(params || "{}");
  } catch {
    throw new Problem('Write them as JSON, such as {"name": 3}.', 0, "params");
  }
}

/** Of a sensor or, with no `asset`, of an asset. */
export function samplesPart({ asset, timezone, hold, scan }) {
  const ofSensor = asset !== undefined;
  const unset = ofSensor ? "a few of the tag's intervals" : "the shortest of its sensors'";
  const held = { value: hold, hint: `How long a gateway's report stands. If empty, ${unset}.` };
  const close = { value: scan, required: ofSensor, hint: "Reports this close are one sample." };
  const fields = [
    row(
      ofSensor && textField("Asset", "asset", asset, { placeholder: "samples of its own" }),
      zoneField("Time zone", timezone),
    ),
    row(durationField("Hold", "hold", held), durationField("Scan", "scan", close)),
  ];
  const read = (values) => ({
    ...(ofSensor && { asset: values.asset || null }),
    timezone: values.timezone,
    hold: values.hold || null,
    scan: values.scan || null,
  });
  return { element: panel("Samples", fields), read };
}
