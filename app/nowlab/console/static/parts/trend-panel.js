// The trend with its range controls. Each zoom asks the service again, so detail appears.

import { get, sensorPath } from "../api.js";
import { CategoryChart } from "../charts/category-chart.js";
import { EstimateChart, estimateLegend } from "../charts/estimate-chart.js";
import { InputChart } from "../charts/input-chart.js";
import { fill, h, patch } from "../dom.js";
import { saveHistory } from "../downloads.js";
import { duration, seconds, stamp } from "../format.js";
import { poll } from "../poll.js";
import { button, failure, note, panel } from "./layout.js";
import {
  askForRange,
  keepInLink,
  linkedRange,
  LONGEST,
  rangeQuery,
  SHORTEST,
} from "./trend-range.js";

const [HOUR, DAY] = [3600, 86400];
const SPANS = {
  "10 min": 600,
  "1 h": HOUR,
  "8 h": 8 * HOUR,
  "1 d": DAY,
  "7 d": 7 * DAY,
  "30 d": 30 * DAY,
};
const SAMPLED = "A range this long is sampled, so spikes may be missing. Zoom in.";

export class TrendPanel {
  /** The range that is drawn, as ISO times. */
  shown = null;
  /** Called when a range that the user chose has been drawn. */
  onrange = () => {};

  #range = linkedRange();
  #drawnRange = null;
  #trend = null;
  #inputs = new Map();
  #bias = null;
  #controls = h("div", { class: "tools" });
  #notice = h("div");
  #inputBox = h("div");
  #legend = h("div");

  /** A drag zooms, unless `onselect(start, end)` is given. */
  constructor(signal, sensor, { tags = [], bias = false, height = 300, onselect = null }) {
    Object.assign(this, { signal, sensor, tags });
    this.onselect = onselect ?? ((start, end) => this.#show(start, end));
    this.chart = new EstimateChart(signal, sensor, {
      height,
      onselect: this.onselect,
      servedFor: (result) => servedFor(sensor, result),
    });
    if (bias) {
      const series = { name: "Bias", unit: sensor.target.unit };
      this.#bias = new InputChart(signal, series, sensor.timezone, this.onselect);
    }
    this.hint = onselect ? "Drag to choose a range for a label." : "Drag to zoom.";
    this.element = panel(
      "Trend",
      [this.#notice, this.chart.element, this.#inputBox, this.#bias?.element, this.#legend],
      this.#controls,
    );
    this.refresh = poll(signal, {
      // A wide range gains a bucket only now and then.
      every: () => Math.min(Math.max(2000, 250 * (this.#trend?.bucket ?? 0)), 30_000),
      load: (request) => get(sensorPath(sensor.name, "/trend"), this.#query(), request),
      show: (trend) => this.#draw(trend),
      fail: (problem) => this.#fail(problem),
    });
  }

  drawTags(tags) {
    this.tags = tags;
    this.refresh();
  }

  #query() {
    return { ...rangeQuery(this.#range), tag: this.tags, bias: this.#bias && true };
  }

  #fail(problem) {
    const message = `The trend is not current. ${problem.message}`;
    const back = problem.status === 422 && button("Show the latest", () => this.#choose({}));
    patch(this.#notice, failure({ message }), back);
  }

  #choose(range) {
    this.#range = range;
    keepInLink(range);
    this.refresh();
  }

  #show(start, end) {
    const margin = Math.max(SHORTEST - (end - start), 0) / 2;
    this.#choose({ start: start - margin, end: end + margin });
  }

  #draw(trend) {
    const chosen = this.#drawnRange !== this.#range;
    [this.#trend, this.#drawnRange] = [trend, this.#range];
    this.shown = { start: trend.start, end: trend.end };
    patch(this.#notice, [
      !trend.estimates.times.length && note(absence(trend)),
      [trend, ...Object.values(trend.inputs)].some((one) => one.sampled) && note(SAMPLED),
    ]);
    patch(this.#controls, this.#buttons(trend));
    patch(this.#legend, estimateLegend(this.sensor.coverage, this.hint, true, trend));
    this.chart.draw(trend);
    this.#drawInputs(trend);
    this.#bias?.draw(trend, trend.bias);
    if (chosen) this.onrange();
  }

  #drawInputs(trend) {
    for (const [tag, chart] of this.#inputs) {
      if (this.tags.includes(tag)) continue;
      chart.remove();
      this.#inputs.delete(tag);
    }
    for (const [name, { text }] of Object.entries(trend.inputs)) {
      if (!this.#inputs.has(name)) {
        const tag = this.sensor.inputs.find((one) => one.name === name) ?? { name };
        const Chart = text ? CategoryChart : InputChart;
        this.#inputs.set(name, new Chart(this.signal, tag, this.sensor.timezone, this.onselect));
        this.#inputBox.append(this.#inputs.get(name).element);
      }
      this.#inputs.get(name).draw(trend);
    }
  }

  #buttons(trend) {
    const [start, end] = [seconds(trend.start), seconds(trend.end)];
    const [span, range] = [end - start, this.#range];
    const following = !range.end;
    const pressed = (state) => ({ "aria-pressed": String(state) });
    const named = (title, more) => ({ title, "aria-label": title, ...more });
    const pan = (share) => () => this.#show(start + share * span, end + share * span);
    const zoom = (factor) => () => {
      const wanted = Math.min(Math.max(span * factor, SHORTEST), LONGEST);
      if (following) this.#choose({ span: wanted });
      else this.#show((start + end - wanted) / 2, (start + end + wanted) / 2);
    };
    const all = () => this.#choose({ start: Math.min(seconds(trend.first), end - SHORTEST) });
    const group = (...buttons) => h("div", { class: "group" }, buttons);
    return [
      h("span", { class: following ? "quiet" : "held" }, this.#rangeText(following, span, end)),
      group(
        Object.entries(SPANS).map(([name, size]) =>
          button(name, () => this.#choose({ span: size }), pressed(range.span === size)),
        ),
        button("All", all, { ...pressed(following && "start" in range), disabled: !trend.first }),
      ),
      group(
        button("‹", pan(-0.5), named("Earlier")),
        button("−", zoom(2), named("Zoom out")),
        button("+", zoom(0.5), named("Zoom in")),
        button("›", pan(0.5), named("Later", { disabled: following })),
        button("Latest", () => this.#choose({ span: Math.min(span, LONGEST) }), {
          disabled: following,
        }),
      ),
      group(
        button("Range…", () => askForRange(this.sensor, this.shown, (one) => this.#choose(one))),
        button("CSV", () => this.#export(), { title: "Save what this range shows" }),
      ),
    ];
  }

  #rangeText(following, span, end) {
    const range = `${duration(span)} to ${stamp(end, this.sensor.timezone)}`;
    if (!following) return `Paused: ${range}`;
    return Date.now() / 1000 - end > span / 10 ? range : `Latest ${duration(span)}`;
  }

  #export() {
    saveHistory(this.sensor, "trend", { ...this.shown, tag: this.tags }).catch((problem) =>
      fill(this.#notice, failure(problem)),
    );
  }
}

async function servedFor({ name }, { iso: time, end = null, batch }) {
  const { labels } = await get(sensorPath(name, "/comparisons"), { start: time, end: time });
  return labels.find((one) => one.batch === batch && one.end === end && one.state !== "retracted")
    ?.estimate;
}

function absence(trend) {
  return trend.first
    ? "No estimate was served in this range. Imported history has only lab results and inputs."
    : "This sensor has no data yet. Its trend begins when a gateway sends readings.";
}
