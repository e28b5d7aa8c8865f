// @ts-check
// One tag, or the lab, over time, with the findings that concern it shaded behind.

import { drawLine, extent, nearest } from "../charts/buckets.js";
import { colour, TimeChart } from "../charts/time-chart.js";
import { iso, number, stamp, titled, withUnit } from "../format.js";
import { kindText } from "./types.js";

/**
 * @typedef {{time: number, low: number, high: number, follows: boolean}} Bucket
 * @typedef {{kind: string, start: number, end: number}} Mark
 * @typedef {{name: string, unit: string, buckets: Bucket[], marks: Mark[], dots?: boolean}} Series
 * @typedef {{
 *   canvas: CanvasRenderingContext2D, height: number,
 *   x: (time: number) => number, y: (value: number) => number,
 * }} Pen
 */

const TAG_HEIGHT = 64;
const LAB_HEIGHT = 130;

export class MarkedChart extends TimeChart {
  /** @type {Bucket[]} */
  shown = [];

  /**
   * @param {AbortSignal} signal
   * @param {Series} series
   * @param {string} zone
   * @param {(start: number, end: number) => void} onselect
   */
  constructor(signal, series, zone, onselect) {
    const [title, timeAxis] = [titled(series.name, series.unit), Boolean(series.dots)];
    super(signal, { title, zone, height: timeAxis ? LAB_HEIGHT : TAG_HEIGHT, timeAxis, onselect });
    this.series = series;
  }

  /** @param {number[]} range */
  show([start, end]) {
    const { buckets, dots } = this.series;
    // A line runs on to the first bucket beyond each edge.
    const reach = dots ? 0 : 1;
    this.shown = buckets.filter(
      (_, at) =>
        (buckets[at + reach]?.time ?? Infinity) >= start &&
        (buckets[at - reach]?.time ?? -Infinity) <= end,
    );
    if (this.shown.length) this.shown[0] = { ...this.shown[0], follows: false };
    // A typo must not squeeze the other results. It is drawn at the edge.
    const doubted = new Set(this.series.marks.map((one) => one.start === one.end && one.start));
    const sound = this.shown.filter(({ time }) => !(dots && doubted.has(time)));
    const ends = (sound.length ? sound : this.shown).flatMap(({ low, high }) => [low, high]);
    this.present({ start: iso(start), end: iso(end) }, ends);
  }

  /** @param {Pen} pen */
  paint(pen) {
    const { canvas, x, y, height } = pen;
    for (const { kind, start, end } of this.series.marks) {
      const [left, width] = extent(pen, start, end);
      const hue = kind === "stop" || kind === "doubtful_result" ? "bad" : "uncertain";
      canvas.fillStyle = colour(`${hue}-wash`);
      canvas.fillRect(left, 0, width, height);
      canvas.fillStyle = colour(hue);
      canvas.fillRect(left, height - 4, width, 4);
      if (start === end) canvas.fillRect(left + 0.5, 0, 1, height);
    }
    if (!this.series.dots) return drawLine(pen, this.shown, colour("line"));
    canvas.fillStyle = colour("ink");
    for (const { time, low } of this.shown) {
      canvas.fillRect(x(time) - 1.5, Math.min(Math.max(y(low), 2), height - 2) - 1.5, 3, 3);
    }
  }

  /**
   * @param {number} time
   * @param {number} reach
   */
  describe(time, reach) {
    const near = nearest(this.shown, time, reach);
    const range = near && [...new Set([number(near.low), number(near.high)])].join(" to ");
    const marks = this.series.marks.filter(
      (one) => one.start - reach < time && time < one.end + reach,
    );
    return [
      ...new Set(marks.map(({ kind }) => kindText(kind))),
      stamp(near?.time ?? time, this.zone),
      near && withUnit(range, this.series.unit),
    ];
  }
}
