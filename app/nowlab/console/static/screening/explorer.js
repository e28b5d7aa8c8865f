// @ts-check
// The lab and all tags on one time axis that zooms, with the findings marked.
// The saved page carries it too, so it imports nothing that calls the service.

import { h } from "../dom.js";
import { seconds } from "../format.js";
import { delayPlot } from "./delay-plot.js";
import { MarkedChart } from "./marked-chart.js";

/**
 * @typedef {import("./types.js").Screening} Screening
 * @typedef {import("./types.js").Finding} Finding
 */

const GAP_BUCKETS = 5; // a longer pause breaks a line
const OF_THE_PLANT = ["stop", "start_up"];

/**
 * `zoomTo(finding)` brings one into view.
 * @param {AbortSignal} signal
 * @param {Screening} screening
 */
export function explorer(signal, screening) {
  const { plots, timezone, target } = screening;
  const { times } = plots;
  const whole = [times[0], Math.max(times.at(-1), times[0] + 1)];
  const steps = times.slice(1).map((time, at) => time - times[at]);
  const usual = steps.toSorted((a, b) => a - b)[Math.floor(0.8 * steps.length)] ?? 1;
  let range = whole;

  /** @type {(start: number, end: number) => void} */
  const zoom = (start, end) => {
    range = [Math.max(start, whole[0]), Math.min(end, whole[1])];
    if (range[0] >= range[1]) range = whole;
    for (const chart of [lab, ...drawn.values()]) chart.show(range);
  };
  const results = plots.results.map((value, at) => {
    return { time: plots.result_times[at], low: value, high: value, follows: false };
  });
  const marks = marksOf(screening, target);
  const ofLab = { name: target, unit: plots.unit, buckets: results, marks, dots: true };
  const lab = new MarkedChart(signal, ofLab, timezone, zoom);
  lab.show(range);

  // A wide history has hundreds of tags, so only those in sight have a chart.
  /** @type {Map<Element, MarkedChart>} */
  const drawn = new Map();
  const rows = plots.tags.map(({ name }) => h("div", { class: "trace", "data-tag": name }));
  const list = h("div", { class: "traces", tabindex: 0, "aria-label": "Tags" }, rows);
  const watcher = new IntersectionObserver((entries) => entries.forEach(redraw), {
    root: list,
    rootMargin: "200px",
  });
  for (const row of rows) watcher.observe(row);
  signal.addEventListener("abort", () => watcher.disconnect());

  /** @param {IntersectionObserverEntry} entry */
  function redraw({ target: row, isIntersecting }) {
    drawn.get(row)?.remove();
    drawn.delete(row);
    if (!isIntersecting) return;
    const { name, unit, low, high } = plots.tags[rows.indexOf(row)];
    const buckets = times.map((time, at) => {
      return { time, low: low[at], high: high[at], follows: steps[at - 1] <= GAP_BUCKETS * usual };
    });
    const series = { name, unit, buckets, marks: marksOf(screening, name) };
    drawn.set(row, new MarkedChart(signal, series, timezone, zoom));
    row.append(drawn.get(row).element);
    drawn.get(row).show(range);
  }

  /** @param {Finding} finding */
  function zoomTo({ start, end, tags }) {
    const [from, to] = start ? [seconds(start), seconds(end)] : whole;
    const margin = Math.max(to - from, 40 * usual);
    zoom(from - margin, to + margin);
    const row = rows.find((one) => tags.includes(one.dataset.tag));
    if (row) {
      list.scrollTop = row.offsetTop;
      scatter.show(row.dataset.tag);
    }
    element.scrollIntoView({ block: "nearest" });
  }

  const widen = () => zoom(2 * range[0] - range[1], 2 * range[1] - range[0]);
  const size = plots.samples_a_bucket;
  const coarse = size > 1 ? ` Each point spans up to ${size} samples, with their extremes.` : "";
  const tools = h(
    "p",
    { class: "note" },
    h("button", { type: "button", onclick: () => zoom(whole[0], whole[1]) }, "Whole history"),
    " ",
    h("button", { type: "button", onclick: widen }, "Zoom out"),
    ` Drag to zoom. Findings are shaded.${coarse}`,
  );
  const scatter = delayPlot(screening);
  const charts = h("div", tools, h("div", { class: "lab-trace" }, lab.element), list);
  const element = h("div", { class: "explorer" }, charts, scatter.element);
  return { element, zoomTo };
}

/**
 * @param {Screening} screening
 * @param {string} name
 */
function marksOf({ findings }, name) {
  return findings
    .filter(
      ({ kind, start, tags }) => start && (OF_THE_PLANT.includes(kind) || tags.includes(name)),
    )
    .map(({ kind, start, end }) => ({ kind, start: seconds(start), end: seconds(end) }));
}
