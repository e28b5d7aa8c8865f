// Estimates against the lab. A point is {time, lab, estimate, lower?, upper?, suspect?, offScale?}.

import { svg } from "../dom.js";
import { number, stamp, titled, withUnit } from "../format.js";
import { axis, BOTTOM, grid, LEFT, plot, RIGHT, ticks, TOP } from "./plot.js";

export function parityPlot(points, unit) {
  const values = scaled(points).flatMap((point) => [point.lab, point.estimate]);
  const [x, y] = [axis(values, LEFT, RIGHT), axis(values, BOTTOM, TOP)];
  return plot(
    "Estimates against lab results",
    grid(y, ticks(x), titled("Lab", unit), titled("Estimate", unit)),
    svg("path", { class: "ideal", d: `M${LEFT},${BOTTOM}L${RIGHT},${TOP}` }),
    points.map((point) => dot(x.at(point.lab), y.at(point.estimate), point, unit)),
  );
}

/** Each whisker is the interval. Where it does not reach the zero line, it missed the lab. */
export function errorPlot(points, unit, zone) {
  const offsets = ({ lab, estimate, lower = estimate, upper = estimate }) => [
    lower - lab,
    upper - lab,
  ];
  const reach = Math.max(...scaled(points).flatMap(offsets).map(Math.abs));
  const x = axis(
    points.map((point) => point.time),
    LEFT,
    RIGHT,
    60,
  );
  const y = axis([-reach, reach], BOTTOM, TOP);
  const whisker = (point) => `M${x.at(point.time)},${offsets(point).map(y.at).join("V")}`;
  const whiskers = points[0].lower !== undefined;
  return plot(
    "Estimate minus lab result over time",
    grid(
      y,
      timeTicks(x, zone),
      whiskers ? "Time drawn; whiskers show the interval" : "Time drawn",
      titled("Estimate − lab", unit),
    ),
    svg("path", { class: "whisker", d: points.map(whisker).join("") }),
    svg("path", { class: "ideal", d: `M${LEFT},${y.at(0)}H${RIGHT}` }),
    points.map((point) => dot(x.at(point.time), y.at(point.estimate - point.lab), point, unit)),
  );
}

/** A typo or a shutdown must not squeeze the others into a corner. It is drawn at the edge. */
function scaled(points) {
  const trusted = points.filter((point) => !point.suspect && !point.offScale);
  return trusted.length ? trusted : points;
}

function timeTicks({ low, high, at }, zone) {
  const part = high - low > 10 * 86400 ? [0, 10] : high - low > 3 * 3600 ? [5, 16] : [11];
  const times = [0.12, 0.5, 0.88].map((share) => low + share * (high - low));
  return times.map((time) => [at(time), stamp(time, zone).slice(...part)]);
}

function dot(x, y, { lab, estimate, suspect }, unit) {
  const words = `Lab ${withUnit(number(lab), unit)}, estimate ${withUnit(number(estimate), unit)}`;
  const title = svg("title", suspect ? `${words}, suspect` : words);
  if (suspect) return svg("path", { class: "suspect", d: `M${x},${y}m0,-5l5,9h-10z` }, title);
  return svg("circle", { cx: x, cy: y, r: 2.6 }, title);
}
