// Each input's health, and what the model has learned about it.

import { shareBar } from "../charts/bars.js";
import { h } from "../dom.js";
import { duration, NONE, number, ofBatch, percent, stamp, withUnit } from "../format.js";
import { sensorLink } from "../routes.js";
import { badge } from "./condition.js";
import { button, note, quiet, stacked } from "./layout.js";
import { table } from "./table.js";

const COMPLAINTS = {
  missing: "Missing",
  stale: "Stale",
  frozen: "Frozen",
  spike: "Spike",
  out_of_range: "Out of range",
  bad_scan: "Unusable scan",
  unusual_scan: "Unusual scan",
  novel_combination: "Fits least",
  not_running: "Stopped",
  fault: "Points to a fault",
  upstream: "Upstream",
};

export const isCategory = (tag) => tag.kind === "category";

/** Most important first. Those that the model has not ranked come last. */
export function rankedInputs({ inputs, learned }) {
  const ranks = new Map(learned.tags.map((rank) => [rank.tag, rank]));
  const ranked = inputs.map((tag) => ({ ...tag, ...ranks.get(tag.name) }));
  return ranked.sort((one, other) => (other.importance ?? -1) - (one.importance ?? -1));
}

export const DELAY_COLUMNS = [
  ["Dead time", (tag) => delay(tag.dead_time), "number"],
  ["Lag", (tag) => delay(tag.lag), "number"],
];
export const RANK_COLUMNS = [["Importance", importance, "importance"], ...DELAY_COLUMNS];

export function inputTable(sensor, { readings, prediction, freshness }, drawn, toggle) {
  const current = freshness === "live";
  const reading = (tag) => (Object.hasOwn(readings, tag.name) ? readings[tag.name] : null);
  const drawButton = ({ name, sensor: upstream }) =>
    !upstream &&
    button("Draw", () => toggle(name), {
      "aria-pressed": String(drawn.includes(name)),
      "aria-label": `Draw ${name}`,
    });
  const columns = [
    ["Input", (tag) => stacked(tag.name, origin(tag)), "name"],
    ["Reading", (tag) => readingText(reading(tag), tag.unit), "number"],
    ["Health", (tag) => health(tag, reading(tag), prediction, current), "wide"],
    ...RANK_COLUMNS,
    ["", drawButton, "buttons"],
  ];
  return [
    table(columns, [...rankedInputs(sensor), ...alsoRead(sensor, readings)], (tag) => ({
      "data-key": tag.name,
    })),
    prediction?.time &&
      note(`Readings of ${stamp(prediction.time, sensor.timezone)}${ofBatch(prediction)}.`),
  ];
}

function origin({ formula, sensor, aside }) {
  if (sensor) return ["estimate of ", h("a", { href: sensorLink(sensor) }, sensor)];
  return formula ? `= ${formula}` : aside && "also read";
}

/** The tags of formulas, analysers and the running condition that are no inputs themselves. */
function alsoRead({ inputs }, readings) {
  const others = Object.keys(readings).filter((name) => !inputs.some((tag) => tag.name === name));
  return others.map((name) => ({ name, aside: true }));
}

const readingText = (reading, unit) =>
  typeof reading === "string"
    ? h("span", { class: "text" }, reading)
    : withUnit(number(reading), unit);

function health(tag, reading, prediction, current) {
  if (!prediction) return quiet("No sample yet");
  const reason = prediction.reasons.find((one) => one.tag === tag.name);
  if (reason) {
    const level = reason.severity === "bad" ? "bad" : "uncertain";
    return [badge(level, COMPLAINTS[reason.code] ?? "Check"), " ", reason.message];
  }
  if (reading === null) return badge("uncertain", COMPLAINTS.missing);
  // An answer names only so many tags, and this may be one of the rest.
  if (prediction.reasons.some((one) => one.more_tags))
    return quiet("Not listed: many tags are bad");
  // Only a model knows what is usual for a tag.
  if (tag.aside) return quiet(NONE);
  if (prediction.value === null) return quiet("Not checked");
  return current ? badge("good", "OK") : badge("off", "Not current");
}

function importance({ importance: share }) {
  return share === undefined ? quiet(NONE) : [shareBar(share), " ", percent(share)];
}

function delay(length) {
  return length === null || length === undefined ? quiet(NONE) : duration(length);
}
