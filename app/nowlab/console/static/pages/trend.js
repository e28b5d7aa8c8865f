// A sensor's main tab: the trend, how it compares with the lab, and what drives it.

import { get, sensorPath } from "../api.js";
import { errorPlot, parityPlot } from "../charts/scatter.js";
import { h, patch } from "../dom.js";
import { seconds } from "../format.js";
import { analyserPanel } from "../parts/analysers.js";
import { explanation } from "../parts/explanation.js";
import { inputTable, isCategory, rankedInputs } from "../parts/inputs.js";
import { empty, failure, note, panel } from "../parts/layout.js";
import { spectraPanels } from "../parts/spectra.js";
import { TrendPanel } from "../parts/trend-panel.js";
import { poll } from "../poll.js";
import { backtestUntilLive } from "./backtest.js";

const COMPARED = 300;
const MAX_DRAWN_TAGS = 4;

export function trendTab(signal, sensor) {
  const [parity, errors, why, inputs] = [h("div"), h("div"), h("div"), h("div")];
  const ranked = rankedInputs(sensor);
  const first = [false, true].map((text) => ranked.find((tag) => isCategory(tag) === text)?.name);
  const trend = new TrendPanel(signal, sensor, { tags: first.filter(Boolean) });
  trend.onrange = watchAccuracy(signal, sensor, trend, parity, errors);
  const analysers = h("div", { class: "slot" });
  watchNewest(signal, sensor, trend, why, inputs, analysers);
  return [
    backtestUntilLive(signal, sensor),
    trend.element,
    h(
      "div",
      { class: "columns thirds" },
      panel("Parity", parity),
      panel("Error over time", errors),
      panel("Why this estimate", why),
    ),
    spectraPanels(signal, sensor),
    panel("Inputs", inputs),
    analysers,
  ];
}

function watchAccuracy(signal, sensor, trend, parity, errors) {
  const both = (content) => [parity, errors].forEach((box) => patch(box, content()));
  return poll(signal, {
    every: 5000,
    load: async (request) =>
      trend.shown &&
      get(sensorPath(sensor.name, "/comparisons"), { ...trend.shown, limit: COMPARED }, request),
    show(answer) {
      if (!answer) return;
      const points = answer.labels.filter(isScored).map(asPoint);
      if (!points.length)
        return both(() => empty("No lab result in this range has an estimate to compare with."));
      const cut = answer.more && note(`From the newest ${COMPARED} results of the range.`);
      patch(parity, parityPlot(points, sensor.target.unit), cut);
      patch(errors, errorPlot(points, sensor.target.unit, sensor.timezone));
    },
    fail: (problem) => both(() => failure(problem)),
  });
}

const isScored = (result) => result.estimate && result.state !== "retracted" && !result.qualifier;

function asPoint({ time, value, estimate, state }) {
  const { lower, upper } = estimate;
  return {
    time: seconds(time),
    lab: value,
    estimate: estimate.value,
    lower,
    upper,
    suspect: state === "suspect",
  };
}

function watchNewest(signal, sensor, trend, why, inputs, analysers) {
  function showInputs(explained) {
    const toggle = (tag) => {
      const others = trend.tags.filter((one) => one !== tag);
      trend.drawTags(
        others.length < trend.tags.length ? others : [...others, tag].slice(-MAX_DRAWN_TAGS),
      );
      showInputs(explained);
    };
    patch(inputs, inputTable(sensor, explained, trend.tags, toggle));
  }

  poll(signal, {
    every: 3000,
    load: (request) => get(sensorPath(sensor.name, "/explanation"), {}, request),
    show(explained) {
      patch(why, explanation(sensor, explained));
      patch(analysers, analyserPanel(sensor));
      showInputs(explained);
    },
    fail: (problem) => [why, inputs].forEach((box) => patch(box, failure(problem))),
  });
}
