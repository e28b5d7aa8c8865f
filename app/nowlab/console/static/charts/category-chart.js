// A grade or other text under the trend, as a band for each stretch of one value.

import { ofBatch, stamp } from "../format.js";
import { bucketsOf, extent, nearestOfEach, runsOf } from "./buckets.js";
import { TimeChart, colour } from "./time-chart.js";

const SLIVER = 2; // pixels

export class CategoryChart extends TimeChart {
  buckets = [];

  constructor(signal, tag, zone, onselect) {
    super(signal, { title: tag.name, zone, height: 30, timeAxis: false, onselect });
    this.tag = tag;
  }

  draw(trend) {
    this.buckets = bucketsOf(trend.inputs[this.tag.name]);
    this.present(trend, []);
  }

  paint(pen) {
    const { canvas, height } = pen;
    let [last, dark] = [null, false];
    runsOf(this.buckets, (bucket) => bucket.text).forEach((run) => {
      const [{ time, text }] = run;
      const [left, width] = extent(pen, time, run.at(-1).time);
      // A pause, or the sliver in which it changes, must not give two grades one shade.
      if (text !== last && width > SLIVER) [last, dark] = [text, !dark];
      canvas.clearRect(left, 0, width, height);
      canvas.fillStyle = colour(dark ? "band" : "grid");
      canvas.fillRect(left, 0, width, height);
      canvas.fillStyle = colour("ink");
      if (canvas.measureText(text).width + 8 < width) canvas.fillText(text, left + 4, 6);
    });
  }

  describe(time, reach) {
    const near = nearestOfEach(this.buckets, time, reach);
    return near.flatMap((one) => [stamp(one.time, this.zone) + ofBatch(one), one.text]);
  }
}
