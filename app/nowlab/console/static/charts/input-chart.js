// One input or the bias, under the estimate's trend and on the same time axis.

import { number, ofBatch, stamp, titled, withUnit } from "../format.js";
import { bucketsOf, drawLine, nearestOfEach } from "./buckets.js";
import { TimeChart, colour } from "./time-chart.js";

export class InputChart extends TimeChart {
  buckets = [];

  constructor(signal, tag, zone, onselect) {
    super(signal, {
      title: titled(tag.name, tag.unit),
      zone,
      height: 76,
      timeAxis: false,
      onselect,
    });
    this.tag = tag;
  }

  draw(trend, envelope = trend.inputs[this.tag.name]) {
    this.buckets = bucketsOf(envelope);
    this.present(trend, [...envelope.low, ...envelope.high]);
  }

  paint(pen) {
    drawLine(pen, this.buckets, colour("quiet"));
  }

  describe(time, reach) {
    return nearestOfEach(this.buckets, time, reach).flatMap((bucket) => {
      const range = [...new Set([number(bucket.low), number(bucket.high)])].join(" to ");
      return [stamp(bucket.time, this.zone) + ofBatch(bucket), withUnit(range, this.tag.unit)];
    });
  }
}
