// What the estimate is held against: lab results, analysers, the spec, and excluded periods.

import { labValue } from "../format.js";
import { extent, runsOf, writer } from "./buckets.js";
import { colour } from "./time-chart.js";

const HATCH = 9; // pixels between lines

export function drawSpec({ canvas, x, y }, buckets) {
  canvas.save();
  Object.assign(canvas, { strokeStyle: colour("spec"), lineWidth: 1.2, lineCap: "butt" });
  canvas.setLineDash([7, 4]);
  canvas.beginPath();
  for (const side of ["low", "high"]) {
    for (const run of runsOf(buckets, (one) => one[side] !== null && String(one[side]))) {
      canvas.moveTo(x(run[0].time) - 1, y(run[0][side]));
      canvas.lineTo(x(run.at(-1).time) + 1, y(run[0][side]));
    }
  }
  canvas.stroke();
  canvas.restore();
}

export function drawAnalyser({ canvas, x, y }, buckets) {
  canvas.fillStyle = colour("analyser");
  for (const { time, low, high } of buckets) {
    for (const value of new Set([low, high]))
      canvas.fillRect(x(time) - 1.2, y(value) - 1.2, 2.4, 2.4);
  }
}

export function drawExclusions(pen, periods) {
  const { canvas, height } = pen;
  const write = writer(pen, height - 41);
  for (const { time, end, tag } of periods) {
    const [from, size] = extent(pen, time, end);
    const [left, right] = [Math.max(from, 0), Math.min(from + size, pen.width)];
    canvas.save();
    canvas.beginPath();
    canvas.rect(left, 0, right - left, height);
    Object.assign(canvas, { strokeStyle: colour("edge"), lineWidth: 1 });
    canvas.stroke();
    canvas.clip();
    canvas.beginPath();
    for (let foot = left - height; foot < right; foot += HATCH) {
      canvas.moveTo(foot, height);
      canvas.lineTo(foot + height, 0);
    }
    canvas.stroke();
    canvas.restore();
    canvas.fillStyle = colour("quiet");
    write(exclusionText({ tag }), left + 3);
  }
}

export const exclusionText = ({ tag }) => (tag ? `${tag} excluded` : "excluded");

/** A composite's dot lies in the middle of a bar over its window. */
export function drawResult({ canvas, x, y, height }, result, radius) {
  const { time, window, value, suspect, qualifier } = result;
  const [left, top] = [x(time), Math.min(Math.max(y(value), 6), height - 6)];
  const fill = suspect ? "uncertain" : qualifier ? "panel" : "ink";
  Object.assign(canvas, { fillStyle: colour(fill), strokeStyle: colour("ink"), lineWidth: 1 });
  if (window) {
    const [from, to] = window.map(x);
    canvas.stroke(new Path2D(`M${from},${top - 3}v6m0,-3H${to}m0,-3v6`));
  }
  canvas.beginPath();
  if (suspect)
    [
      [0, -6],
      [5.5, 4],
      [-5.5, 4],
    ].forEach(([right, down]) => canvas.lineTo(left + right, top + down));
  else canvas.arc(left, top, radius, 0, 2 * Math.PI);
  canvas.closePath();
  canvas.fill();
  if (suspect || qualifier) canvas.stroke();
  if (top !== y(value)) {
    canvas.fillStyle = colour("ink");
    const text = `${labValue({ qualifier, value })} ${y(value) < top ? "↑" : "↓"}`;
    canvas.fillText(text, left - canvas.measureText(text).width - 4, y(value) < top ? 35 : top - 5);
  }
}
