// The lab's tab: results, fault labels and exclusions, under the trend that they belong to.

import { h } from "../dom.js";
import { exclusions } from "../parts/exclusions.js";
import { FaultLabels } from "../parts/fault-labels.js";
import { labResults } from "../parts/lab-results.js";
import { button } from "../parts/layout.js";
import { TrendPanel } from "../parts/trend-panel.js";
import { isAdmin, mayLabel } from "../session.js";

export function labTab(signal, sensor) {
  const changed = () => trend.refresh();
  const faults = new FaultLabels(signal, sensor, changed);
  const excluded = exclusions(signal, sensor, changed);
  function offer(start, end) {
    const dialog = faults.mark(start, end);
    const instead = button(
      "Exclude instead…",
      () => (dialog.close(), excluded.exclude(start, end)),
    );
    if (isAdmin()) dialog.querySelector(".actions").append(instead);
  }
  const onselect = mayLabel() ? offer : null;
  const trend = new TrendPanel(signal, sensor, { height: 200, onselect });
  return [
    trend.element,
    h(
      "div",
      { class: "columns uneven" },
      labResults(signal, sensor, changed),
      h("div", { class: "stack" }, faults.element, excluded.element),
    ),
  ];
}
