// The estimate with its interval, the lab's results, and what happened to the plant and the model.

import { h } from "../dom.js";
import {
  decimalsOf,
  fixed,
  interval,
  labValue,
  number,
  ofBatch,
  offSpec,
  percent,
  seconds,
  stamp,
  titled,
  withUnit,
} from "../format.js";
import {
  bucketsOf,
  drawLine,
  extent,
  nameBatches,
  nearest,
  nearestOfEach,
  runsOf,
  writer,
} from "./buckets.js";
import { legendEntry as entry } from "./legend.js";
import {
  drawAnalyser,
  drawExclusions,
  drawResult,
  drawSpec,
  exclusionText,
} from "./quality-marks.js";
import { TimeChart, colour } from "./time-chart.js";

const STRIP_HEIGHTS = { uncertain: 5, bad: 12 };
const CHANGES = {
  trained: "Retrained",
  promote: "Promoted",
  pin: "Pinned",
  unpin: "Unpinned",
  rollback: "Rolled back",
  approve: "Approved",
  "bias.reset": "Bias reset",
};
const CROWDED = 250; // lab results

export class EstimateChart extends TimeChart {
  buckets = [];
  results = [];
  marks = [];
  changes = [];
  exclusions = [];
  spec = [];
  analysers = []; // each is [name, buckets]
  #served = new Map(); // by result, what the readout says of its estimate

  /** `servedFor(result)` fetches the estimate that was served for a lab result, or null. */
  constructor(signal, { target, timezone }, { height, onselect, servedFor = null }) {
    super(signal, {
      title: titled(target.name, target.unit),
      zone: timezone,
      height,
      timeAxis: true,
      onselect,
    });
    Object.assign(this, { unit: target.unit, servedFor });
  }

  /** `scale` is the range of values to show, where the caller knows better. */
  draw(trend, scale = null) {
    const timed = (item) => ({ ...item, iso: item.time, time: seconds(item.time) });
    this.buckets = bucketsOf(trend.estimates);
    this.results = trend.labels.map(timed).map(centred);
    this.changes = trend.changes.map(timed);
    this.marks = trend.faults.map((mark) => ({ ...timed(mark), end: seconds(mark.end) }));
    this.exclusions = trend.exclusions.map((one) => ({
      ...one,
      time: seconds(one.start),
      end: seconds(one.end),
    }));
    this.spec = trend.spec ? bucketsOf(trend.spec) : [];
    this.analysers = Object.entries(trend.analysers).map(([name, one]) => [name, bucketsOf(one)]);
    this.present(trend, withNearLimits(scale ?? this.#trustedValues(), this.spec));
  }

  /** A mistyped result or a shutdown must not flatten the trend. Results are drawn at the edge. */
  #trustedValues() {
    const usable = this.buckets.filter(({ status }) => status !== "bad");
    const mostly = 2 * usable.length >= this.buckets.length; // a wide bucket has its worst status
    const stops = mostly ? runsOf(this.buckets, ({ status }) => status === "bad") : [];
    const stopped = (time) => stops.some((run) => run[0].time <= time && time <= run.at(-1).time);
    return [
      ...(mostly ? usable : this.buckets).flatMap(({ lower, upper }) => [lower, upper]),
      ...this.results.filter((one) => !one.suspect && !stopped(one.time)).map((one) => one.value),
    ];
  }

  paint(pen) {
    drawMarks(pen, this.marks);
    drawStatus(pen, this.buckets);
    drawExclusions(pen, this.exclusions);
    drawSpec(pen, this.spec);
    this.analysers.forEach(([, buckets]) => drawAnalyser(pen, buckets));
    drawBand(pen, this.buckets);
    drawLine(pen, this.buckets, colour("line"));
    pen.canvas.fillStyle = colour("ink");
    nameBatches(pen, this.buckets);
    drawDiagnoses(pen, this.buckets);
    drawChanges(pen, this.buckets, this.changes);
    this.results.forEach((result) =>
      drawResult(pen, result, this.results.length > CROWDED ? 1.6 : 3),
    );
  }

  /** Over a lab result, the readout is of its time and not of the pointer's. */
  describe(time, reach) {
    const result = nearest(this.results, time, reach / 2);
    const covers = (one) => one.time - reach <= time && time <= one.end + reach;
    const [mark, excluded] = [this.marks.find(covers), this.exclusions.find(covers)];
    const facts = result ? this.#ofResult(result) : this.#ofMoment(time, reach);
    return [...facts, mark && `labeled ${mark.fault}`, excluded && exclusionText(excluded)];
  }

  #ofResult(result) {
    const when = (result.window ?? [result.time]).map((time) => stamp(time, this.zone));
    return [
      when.join(" to ") + ofBatch(result),
      describeResult(result, this.unit),
      this.#estimateOf(result),
    ];
  }

  #ofMoment(time, reach) {
    const estimates = nearestOfEach(this.buckets, time, reach).flatMap((bucket) => [
      stamp(bucket.time, this.zone) + ofBatch(bucket),
      ...describeBucket(bucket, this.unit),
      specText(this.spec, bucket),
    ]);
    const analysed = this.analysers.map(([name, buckets]) => {
      const one = nearest(buckets, time, reach / 2);
      return one && `${name} ${[...new Set([number(one.low), number(one.high)])].join(" to ")}`;
    });
    return [...(estimates.length ? estimates : [stamp(time, this.zone)]), ...analysed];
  }

  /** A bucket holds other moments too, so the service is asked. */
  #estimateOf(result) {
    if (!this.servedFor) return null;
    const key = `${result.iso} ${result.batch}`;
    if (!this.#served.has(key)) {
      this.#served.set(key, "…");
      this.servedFor(result).then(
        (estimate) => {
          this.#served.set(key, describeServed(estimate, this.unit));
          this.reread();
        },
        () => this.#served.delete(key),
      );
    }
    return this.#served.get(key);
  }
}

function centred(result) {
  if (!result.end) return result;
  const window = [result.time, seconds(result.end)];
  return { ...result, window, time: (window[0] + window[1]) / 2 };
}

/** A limit that is far from the values is left off the scale, so that it does not flatten them. */
function withNearLimits(values, spec) {
  const known = values.filter((value) => value !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const near = (limit) => limit !== null && limit >= 2 * least - most && limit <= 2 * most - least;
  return [...known, ...new Set(spec.flatMap(({ low, high }) => [low, high]).filter(near))];
}

function specText(spec, { time, batch }) {
  const own = spec.filter((one) => one.batch === undefined || one.batch === batch);
  const { low = null, high = null } = nearest(own, time, Infinity) ?? {};
  if (low === null) return high !== null && `spec ≤ ${high}`;
  return high === null ? `spec ≥ ${low}` : `spec ${low} to ${high}`;
}

/** `trend` adds the marks that only some sensors have. */
export function estimateLegend(coverage, hint, live = true, trend = null) {
  return h(
    "div",
    { class: "legend" },
    entry("line", "Estimate"),
    entry("band", `${percent(coverage)} interval`),
    entry("result", "Lab result"),
    trend?.labels.some((one) => one.end) && entry("composite", "Composite"),
    Object.keys(trend?.analysers ?? {}).length > 0 && entry("analyser", "Analyser"),
    trend?.spec && entry("spec", "Spec"),
    trend?.exclusions.length > 0 && entry("excluded", "Excluded"),
    live && entry("suspect", "Suspect result"),
    entry("uncertain", "Uncertain"),
    entry("bad", "Bad"),
    live && [
      entry("diagnosed", "Diagnosed fault"),
      entry("labeled", "Labeled fault"),
      entry("update", "Model update"),
    ],
    h("span", { class: "hint" }, hint),
  );
}

const describeResult = (result, unit) =>
  `${result.window ? "composite" : "lab"} ${withUnit(labValue(result), unit)}${result.suspect ? " (suspect)" : ""}`;

function describeServed(estimate, unit) {
  if (!estimate) return "no estimate was served for it";
  const bucket = { ...estimate, low: estimate.value, high: estimate.value };
  return `estimate ${describeBucket(bucket, unit).filter(Boolean).join(" · ")}`;
}

function describeBucket(bucket, unit) {
  const facts = [
    bucket.status,
    offSpec(bucket),
    bucket.fault && `diagnosed ${bucket.fault}`,
    bucket.version && `version ${bucket.version}`,
  ];
  if (bucket.low === null) return ["no estimate", ...facts];
  const places = decimalsOf({ ...bucket, value: bucket.high });
  const value = [...new Set([fixed(bucket.low, places), fixed(bucket.high, places)])].join(" to ");
  return [withUnit(value, unit), `interval ${withUnit(interval(bucket, places), unit)}`, ...facts];
}

function drawBand({ canvas, x, y }, buckets) {
  Object.assign(canvas, { fillStyle: colour("band"), strokeStyle: colour("band"), lineWidth: 2 });
  for (const run of runsOf(buckets, (bucket) => bucket.low !== null)) {
    canvas.beginPath();
    run.forEach(({ time, upper }) => canvas.lineTo(x(time), y(upper)));
    run.reverse().forEach(({ time, lower }) => canvas.lineTo(x(time), y(lower)));
    if (run.length > 1) canvas.fill();
    else canvas.stroke();
  }
}

/** One path a status, so that batches side by side do not darken each other. */
function drawStatus(pen, buckets) {
  const { canvas, height } = pen;
  for (const [status, strip] of Object.entries(STRIP_HEIGHTS)) {
    const runs = runsOf(buckets, (bucket) => bucket.status === status);
    const extents = runs.map((run) => extent(pen, run[0].time, run.at(-1).time));
    canvas.beginPath();
    extents.forEach(([left, width]) => canvas.rect(left, 0, width, height));
    canvas.fillStyle = colour(`${status}-wash`);
    canvas.fill();
    canvas.fillStyle = colour(status);
    extents.forEach(([left, width]) => canvas.fillRect(left, height - strip, width, strip));
  }
}

function drawDiagnoses(pen, buckets) {
  const write = writer(pen, 7);
  for (const run of runsOf(buckets, (bucket) => Boolean(bucket.fault))) {
    const [left, width] = extent(pen, run[0].time, run.at(-1).time);
    pen.canvas.fillStyle = colour("fault");
    pen.canvas.fillRect(left, 0, width, 4);
    const fault = commonest(run.map((bucket) => bucket.fault));
    write(fault === "unknown" ? "unknown fault" : fault, left);
  }
}

function commonest(names) {
  const often = (name) => names.filter((one) => one === name).length;
  return [...new Set(names)].sort((one, other) => often(other) - often(one))[0];
}

function drawMarks(pen, marks) {
  const write = writer(pen, 21);
  for (const { time, end, fault } of marks.filter((mark) => mark.fault !== "normal")) {
    const [left, width] = extent(pen, time, end);
    Object.assign(pen.canvas, {
      fillStyle: colour("fault-wash"),
      strokeStyle: colour("fault"),
      lineWidth: 0.6,
    });
    pen.canvas.fillRect(left, 0, width, pen.height);
    pen.canvas.strokeRect(left, -1, width, pen.height + 2);
    pen.canvas.fillStyle = colour("fault");
    write(fault, left + 3);
  }
}

/** Every new version gets a tick. A retraining or an operator's move also gets a line and a name. */
function drawChanges(pen, buckets, changes) {
  const { canvas, x, height } = pen;
  const updates = [...buckets]
    .sort((one, other) => one.time - other.time)
    .filter((bucket, index, all) => index && bucket.version !== all[index - 1].version);
  canvas.fillStyle = colour("quiet");
  if (updates.length <= CROWDED)
    updates.forEach(({ time }) => canvas.fillRect(Math.round(x(time)), height - 7, 1, 7));
  const write = writer(pen, height - 27);
  for (const { time, action, version } of changes) {
    for (let top = 0; top < height; top += 6) canvas.fillRect(Math.round(x(time)), top, 1, 3);
    write(version === null ? CHANGES[action] : `${CHANGES[action]} v${version}`, x(time) + 4);
  }
}
