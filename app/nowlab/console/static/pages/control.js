// The control engineer's tab: gains, responses, the bias, and which version may drive a loop.

import { get } from "../api.js";
import { approvalPanel } from "../control/approval.js";
import { biasPanel } from "../control/bias.js";
import { gainsPanel } from "../control/gains.js";
import { whatIfPanel } from "../control/what-if.js";
import { fill, h } from "../dom.js";
import { empty, failure, panel } from "../parts/layout.js";
import { TrendPanel } from "../parts/trend-panel.js";
import { poll } from "../poll.js";
import { within } from "../signals.js";

const DRAWN_HANDLES = 2;

export function controlTab(signal, sensor) {
  const element = h("div", { class: "stack" }, empty("Loading…"));
  const loading = within(signal);
  poll(loading.signal, {
    every: 3000,
    load: (request) => get("methods", {}, request),
    show({ methods }) {
      loading.abort();
      const estimators = methods.filter((one) => one.task === "regression").map((one) => one.name);
      fill(element, panels(signal, sensor, estimators));
    },
    fail: (problem) => fill(element, failure(problem)),
  });
  return element;
}

function panels(signal, sensor, estimators) {
  if (!estimators.includes(sensor.method)) {
    return panel("Gains", empty("This sensor only diagnoses faults, so it has no gains or bias."));
  }
  const handles = sensor.inputs.filter((tag) => tag.gain).slice(0, DRAWN_HANDLES);
  const tags = handles.map((tag) => tag.name);
  const trend = new TrendPanel(signal, sensor, { tags, bias: true, height: 200 });
  const live = sensor.batch ? [] : [gainsPanel(signal, sensor), whatIfPanel(signal, sensor)];
  const changed = () => [trend, ...live].forEach((part) => part.refresh());
  const approval = approvalPanel(signal, sensor, estimators, changed);
  const moves = [approval.element, biasPanel(sensor, () => (changed(), approval.refresh()))];
  if (sensor.batch) {
    const why = "A batch has no steady state, so this sensor has no gains or step responses.";
    return [panel("Gains", empty(why)), trend.element, moves];
  }
  const [gains, whatIf] = live.map((part) => part.element);
  return [
    trend.element,
    gains,
    h("div", { class: "columns halves" }, whatIf, h("div", { class: "stack" }, moves)),
  ];
}
