// The form for what an engineer knows: bounds, dynamics, critical inputs, and what the lab may change.

import { call, get, Problem, sensorPath } from "../api.js";
import { h } from "../dom.js";
import { titled } from "../format.js";
import { ask, STAY } from "../parts/dialogs.js";
import {
  checkField,
  durationIn,
  field,
  input,
  numberIn,
  select,
  valuesOf,
} from "../parts/forms.js";
import { button, note, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { reopen } from "../routes.js";
import { mayChange } from "../session.js";
import { asTag } from "../parts/fields.js";
import { rebased, withEdits } from "../settings/merging.js";
import { askToApply, dryRun } from "../settings/review.js";
import { discardAll } from "../unsaved.js";

const ADAPT = [
  ["all", "Everything, gains included"],
  ["bias", "Only the bias"],
];
const NO_LIMITS = { max_step: null, ramp: "0s" };
const LOSSES = ["pin_ends", "approval_lapses", "gains_released"];
const REMEDY = "Close this to see that, and then make your change again.";

const isFed = (tag) => Boolean(tag.sensor);

export const declareButton = (sensor) =>
  mayChange() && button("Declare…", () => declare({ ...sensor }));

function declare(sensor) {
  const content = [
    adaptFields(sensor),
    h("div", { class: "long" }, inputFields(sensor)),
    !sensor.batch &&
      note(
        "An empty field is learned from the data. A handle is a setpoint that is moved to hold the quality. A new bound, dead time, lag or handle retrains the sensor. If its gains are held and were approved, estimates are then uncertain until you approve the new ones.",
      ),
    note("No estimate is good without a sound reading of each critical input."),
  ];
  const dialog = ask("Declare what you know", content, "Save", (values) =>
    save(sensor.name, opened, withEdits(opened, untouched, declared(sensor, values))),
  );
  const opened = declarations(sensor);
  const untouched = declared(sensor, valuesOf(dialog.querySelector("form")));
}

function adaptFields({ adapt, bias, heading, target }) {
  const choice = select("adapt", ADAPT);
  const step = input("max_step", { value: bias?.max_step, size: 12, placeholder: "no limit" });
  const ramp = input("ramp", { value: bias?.ramp, size: 12, placeholder: "such as 30min" });
  choice.value = adapt;
  choice.onchange = () => (step.disabled = ramp.disabled = choice.value !== "bias");
  choice.onchange();
  return h(
    "div",
    { class: "fields question" },
    field("A lab result may change", choice),
    field(titled("Largest bias step", target.unit), step),
    field("Bias ramp", ramp),
    checkField("Also serve where it is heading", "heading", heading),
  );
}

function inputFields({ inputs, target, batch }) {
  const column = (title, key, more) => [
    title,
    ([row, tag]) =>
      input(`${key} ${row}`, { "aria-label": `${title} of ${tag.name}`, size: 7, ...more(tag) }),
  ];
  const unit = (tag) => !batch && target.unit && tag.unit && `${target.unit} per ${tag.unit}`;
  const dynamics = [
    column("Lowest gain", "low", (tag) => ({ value: tag.gain?.[0], disabled: !!tag.kind })),
    column("Highest gain", "high", (tag) => ({ value: tag.gain?.[1], disabled: !!tag.kind })),
    column("Dead time", "dead_time", (tag) => ({ value: tag.dead_time, disabled: isFed(tag) })),
    column("Lag", "lag", (tag) => ({ value: tag.lag, disabled: isFed(tag) })),
    column("Handle", "handle", (tag) => ({
      type: "checkbox",
      checked: tag.handle,
      disabled: !!tag.kind || isFed(tag),
    })),
  ];
  const columns = [
    ["Input", ([, tag]) => stacked(tag.name, unit(tag)), "name"],
    ...(batch ? [] : dynamics),
    column("Critical", "critical", (tag) => ({ type: "checkbox", checked: tag.critical })),
  ];
  return table(columns, [...inputs.entries()]);
}

/** The settings that the form bears on. A bias without limits is spelled out, like any other. */
function declarations({ inputs, adapt, bias, heading }) {
  const limits = adapt === "bias" ? { ...NO_LIMITS, ...bias } : null;
  return { inputs: inputs.map(asTag), adapt, bias: limits, heading };
}

/** The same from the form's values. */
function declared({ inputs, batch }, values) {
  const ofInput = ({ name }, row) => ({
    name,
    critical: `critical ${row}` in values,
    ...(!batch && dynamicsIn(values, name, row)),
  });
  const bias = values.adapt === "bias" ? limitsIn(values) : null;
  return { inputs: inputs.map(ofInput), adapt: values.adapt, bias, heading: "heading" in values };
}

function limitsIn(values) {
  const step = numberIn(values, "max_step", "The largest bias step");
  const ramp = durationIn(values, "ramp", "The bias ramp");
  if (step !== null && step <= 0) {
    throw new Problem("The largest bias step must be above 0.", 0, "max_step");
  }
  return { max_step: step, ramp: ramp ?? NO_LIMITS.ramp };
}

function dynamicsIn(values, name, row) {
  const low = numberIn(values, `low ${row}`, `The lowest gain of ${name}`);
  const high = numberIn(values, `high ${row}`, `The highest gain of ${name}`);
  if ((low ?? -Infinity) > (high ?? Infinity)) {
    throw new Problem(`The lowest gain of ${name} is above its highest.`, 0, `low ${row}`);
  }
  return {
    gain: low === null && high === null ? null : [low, high],
    dead_time: durationIn(values, `dead_time ${row}`, `The dead time of ${name}`),
    lag: durationIn(values, `lag ${row}`, `The lag of ${name}`),
    handle: `handle ${row}` in values,
  };
}

/** It asks first if the change would end a pin, an approval or the holding of gains. */
async function save(name, opened, wanted) {
  const path = sensorPath(name);
  const present = await get(path);
  const { inputs, bias, ...rest } = rebased(declarations(present), opened, wanted, REMEDY);
  const limited = bias && (bias.max_step || bias.ramp !== NO_LIMITS.ramp);
  const bare = new Set(present.inputs.filter((tag) => typeof tag === "string"));
  const asStored = (tag) => (Object.keys(tag).length === 1 && bare.has(tag.name) ? tag.name : tag);
  const body = { ...present, ...rest, inputs: inputs.map(asStored), bias: limited ? bias : null };
  const request = { body, basedOn: present.etag };
  const report = await dryRun(path, request);
  const follows = report.changed.flatMap((one) => one.consequences);
  if (follows.some(({ code }) => LOSSES.includes(code))) {
    askToApply(path, request, report, () => (discardAll(), reopen()));
    return STAY;
  }
  await call("PUT", path, request);
  reopen();
}
