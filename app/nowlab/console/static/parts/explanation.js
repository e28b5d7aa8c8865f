// The newest estimate as a sum: the usual level, what each input adds, and the lab's correction.

import { signedBar } from "../charts/bars.js";
import { h } from "../dom.js";
import { decimalsOf, fixed, mixText, ofBatch, signed, stamp, withUnit } from "../format.js";
import { badge, isFault } from "./condition.js";
import { empty, note } from "./layout.js";

const SHOWN_TAGS = 5;

export function explanation(sensor, { prediction, served }) {
  if (!prediction) return empty("There is no sample yet.");
  const remarks = prediction.reasons
    .filter((one) => !one.tag || one.code === "fault")
    .map((one) => one.message);
  return [
    prediction.explanation && sum(prediction, sensor.target.unit, sensor.timezone),
    note(remarks.join(" "), isFault(prediction.diagnosis?.fault) && suspects(prediction.diagnosis)),
    prediction.explanation && provenance(prediction, served, sensor),
  ];
}

function sum(prediction, unit, zone) {
  const { baseline, lab_correction: correction, smoothing, contributions } = prediction.explanation;
  const places = decimalsOf(prediction);
  const ranked = Object.entries(contributions).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const minor = ranked.splice(ranked.length > SHOWN_TAGS + 1 ? SHOWN_TAGS : Infinity);
  const terms = [
    ...ranked,
    minor.length && [
      `${minor.length} other inputs`,
      minor.reduce((total, [, one]) => total + one, 0),
    ],
    ["Lab correction", correction],
    smoothing && ["Easing into a new model", smoothing],
  ].filter(Boolean);
  const largest = Math.max(...terms.map(([, size]) => Math.abs(size)));
  const line = (name, bar, text, kind) =>
    h(
      "tr",
      { class: kind },
      h("td", name),
      h("td", bar),
      h("td", { class: "number" }, withUnit(text, unit)),
    );
  return h(
    "table",
    { class: "sum" },
    h(
      "tbody",
      line("Usual level", null, fixed(baseline, places)),
      terms.map(([name, size]) => line(name, signedBar(size / largest || 0), signed(size, places))),
      line(
        `Estimate at ${stamp(prediction.time, zone).slice(11)}`,
        prediction.status !== "good" && badge(prediction.status),
        fixed(prediction.value, places),
        `total ${prediction.status}`,
      ),
    ),
  );
}

function suspects({ tags }) {
  return (
    tags.length > 0 &&
    ` Inputs that point to the fault: ${tags
      .slice(0, 3)
      .map((one) => one.tag)
      .join(", ")}.`
  );
}

/** The sum is worked out by the present model, which may know more than the one that served. */
function provenance(prediction, served, { timezone, target }) {
  const { time, value, model, explanation } = prediction;
  const [now, then] = [value, served ?? value].map((one) =>
    withUnit(fixed(one, decimalsOf(prediction)), target.unit),
  );
  return note(
    `Sample of ${stamp(time, timezone)}${ofBatch(prediction)}, by version ${model.version}: ${mixText(explanation.members)}.`,
    then !== now && ` The model has changed since it served ${then} for this sample.`,
  );
}
