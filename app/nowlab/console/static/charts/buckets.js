// Works with the buckets that a trend comes in.

import { seconds } from "../format.js";
import { colour } from "./time-chart.js";

const GAP_PERIODS = 5; // a longer pause breaks a line
const READ_BATCHES = 4;
const SHORTEST_NAME = 4; // characters; ids tend to differ at their ends
const LETTER = 7; // pixels

/** An envelope's lists as one object a bucket, batch by batch. `follows` is false after a break. */
export function bucketsOf(envelope) {
  const lists = Object.entries(envelope).filter(([, list]) => Array.isArray(list));
  const batches = new Map();
  envelope.times.forEach((time, index) => {
    const cells = lists.map(([name, list]) => [name, list[index]]);
    const bucket = { ...Object.fromEntries(cells), time: seconds(time) };
    if (!batches.has(bucket.batch)) batches.set(bucket.batch, []);
    const own = batches.get(bucket.batch);
    own.push({ ...bucket, gap: bucket.time - own.at(-1)?.time });
  });
  const buckets = [...batches.values()].flat();
  const gaps = buckets.map(({ gap }) => gap).filter(Number.isFinite);
  const longest = GAP_PERIODS * gaps.sort((a, b) => a - b)[gaps.length >> 1];
  return buckets.map((bucket) => ({ ...bucket, follows: bucket.gap <= longest }));
}

/** Stretches of neighbouring buckets for which `kind` gives the same truthy value. */
export function runsOf(buckets, kind) {
  const runs = [];
  buckets.forEach((bucket, index) => {
    if (!kind(bucket)) return;
    if (bucket.follows && kind(buckets[index - 1]) === kind(bucket)) runs.at(-1).push(bucket);
    else runs.push([bucket]);
  });
  return runs;
}

/** The line passes through each bucket's lowest and highest value, so no spike is lost. */
export function drawLine({ canvas, x, y }, buckets, stroke) {
  Object.assign(canvas, { strokeStyle: stroke, lineWidth: 1.5 });
  canvas.beginPath();
  for (const run of runsOf(buckets, (bucket) => bucket.low !== null)) {
    canvas.moveTo(x(run[0].time) - 0.5, y(run[0].low));
    run.forEach(({ time, low, high }, index) => {
      const falling = index > 0 && low + high < run[index - 1].low + run[index - 1].high;
      for (const value of falling ? [high, low] : [low, high]) canvas.lineTo(x(time), y(value));
    });
  }
  canvas.stroke();
}

export function nearest(items, time, reach) {
  const distance = (item) => Math.abs(item.time - time);
  return items.reduce(
    (best, item) => (distance(item) <= (best ? distance(best) : reach) ? item : best),
    null,
  );
}

/** The nearest of each batch that has one within reach. */
export function nearestOfEach(buckets, time, reach) {
  const near = buckets.filter((bucket) => Math.abs(bucket.time - time) <= reach);
  const own = (batch) => near.filter((bucket) => bucket.batch === batch);
  const batches = [...new Set(near.map((bucket) => bucket.batch))].slice(0, READ_BATCHES);
  return batches.map((batch) => nearest(own(batch), time, reach));
}

/** Names each batch above the end of its band, with as much of its id as the band has room for. */
export function nameBatches({ canvas, x, y, width }, buckets) {
  const drawn = buckets.filter(({ batch, upper }) => batch && upper !== null);
  const taken = [];
  for (const [batch, { time, upper }] of new Map(drawn.map((one) => [one.batch, one]))) {
    const room = x(time) - x(drawn.find((one) => one.batch === batch).time);
    const length = Math.max(Math.floor(room / LETTER), SHORTEST_NAME);
    const text = batch.length > length + 1 ? `…${batch.slice(-length)}` : batch;
    const size = canvas.measureText(text).width + 4;
    const [left, top] = [Math.max(Math.min(x(time), width) - size, 2), Math.max(y(upper) - 15, 0)];
    const covers = (box) =>
      Math.abs(box.top - top) < 12 && left < box.left + box.size && box.left < left + size;
    if (taken.some(covers)) continue;
    taken.push({ left, top, size });
    writeOver(canvas, text, left, top);
  }
}

/** Left edge and width. Even a single moment stays visible. */
export function extent({ x }, start, end) {
  return [x(start) - 1, x(end) - x(start) + 2];
}

/** With a pale rim, so that no line strikes it through. */
function writeOver(canvas, text, left, top) {
  canvas.save();
  Object.assign(canvas, { strokeStyle: colour("panel"), lineWidth: 4 });
  canvas.strokeText(text, left, top);
  canvas.restore();
  canvas.fillText(text, left, top);
}

/** Writes labels along one row, inside the plot, and leaves out those that would overlap. */
export function writer({ canvas, width }, top) {
  let free = -Infinity;
  return (text, wanted) => {
    const length = canvas.measureText(text).width;
    const left = Math.max(Math.min(wanted, width - length), 2);
    if (left < free) return;
    writeOver(canvas, text, left, top);
    free = left + length + 8;
  };
}
