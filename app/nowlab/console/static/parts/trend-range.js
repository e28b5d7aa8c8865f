// A trend's range: {span}, {start} or {start, end}, in seconds. With no end it follows new data.

import { get, Problem, sensorPath } from "../api.js";
import { exactStamp, iso, seconds } from "../format.js";
import { keepPageState, pageState } from "../routes.js";
import { ask } from "./dialogs.js";
import { field, timeInput } from "./forms.js";

export const [SHORTEST, LONGEST] = [10, 3650 * 86400];

export const rangeQuery = ({ span, start, end }) => ({
  span: span && `${Math.round(span)}s`,
  start: start && iso(start),
  end: end && iso(end),
});

export const keepInLink = (range) => keepPageState(rangeQuery(range));

/** A mangled link gives the usual range. */
export function linkedRange() {
  const linked = pageState();
  const [span, start, end] = [parseInt(linked.span), seconds(linked.start), seconds(linked.end)];
  if (start) return end ? { start, end } : { start };
  return span >= SHORTEST && span <= LONGEST ? { span } : {};
}

/** The service reads the typed times, since they are in the plant's zone. */
export function askForRange(sensor, shown, choose) {
  const time = (name) =>
    timeInput(name, exactStamp(Math.floor(seconds(shown[name])), sensor.timezone));
  const fields = [
    field("From", time("start")),
    field("To", time("end"), `Without an offset, times are in ${sensor.timezone}.`),
  ];
  ask("Show a range", fields, "Show", async (typed) => {
    const read = await get(sensorPath(sensor.name, "/trend"), { ...typed, buckets: 10 });
    const [start, end] = [seconds(read.start), seconds(read.end)];
    if (end - start < SHORTEST) throw new Problem(`Give at least ${SHORTEST} seconds.`, 0, "end");
    choose({ start, end });
  });
}
