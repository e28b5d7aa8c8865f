// What a backtest found: the verdict, the trend, the scatter and the errors.

import { EstimateChart, estimateLegend } from "../charts/estimate-chart.js";
import { errorPlot, parityPlot } from "../charts/scatter.js";
import { h } from "../dom.js";
import { count, fixed, number, percent, plural, seconds, titled } from "../format.js";
import { badge } from "../parts/condition.js";
import { RANK_COLUMNS } from "../parts/inputs.js";
import { note } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { asTag } from "../parts/fields.js";
import { showStudies } from "./studies.js";

const SHOWN_TAGS = 8;
const WORTH = { yes: ["good", "Yes"], no: ["bad", "No"], unclear: ["uncertain", "Unclear"] };

export function showFindings(signal, { settings, summary, trend, pairs, scale, tags, notes }) {
  const { timezone } = settings;
  const { name, unit } = asTag(settings.target);
  const target = { name: `Backtest of ${name}`, unit };
  const chart = new EstimateChart(signal, { target, timezone }, { height: 260 });
  chart.draw(trend, scale);
  const points = pairs.map((pair) => asPoint(pair, scale));
  const offScale = points.filter((point) => point.offScale).length;
  return [
    h("p", { class: "verdict" }, badge(...WORTH[summary.worth_going_live]), " ", summary.verdict),
    chart.element,
    estimateLegend(settings.coverage, "", false, trend),
    h(
      "div",
      { class: "columns thirds" },
      parityPlot(points, unit),
      errorPlot(points, unit, timezone),
      h(
        "div",
        scoreTable(summary, unit),
        note(coverage(summary)),
        offScale > 0 &&
          note(`Far from normal running, and so drawn at the edge: ${plural(offScale, "result")}. All are scored.`),
        notes.map((text) => note(text)),
        table([["Input", (rank) => rank.tag, "name"], ...RANK_COLUMNS], tags.slice(0, SHOWN_TAGS)),
      ),
    ),
    showStudies(summary, unit),
  ];
}

function asPoint({ time, reference: lab, estimate, lower, upper }, [low, high]) {
  const offScale = [lab, estimate].some((value) => value < low || value > high);
  return { time: seconds(time), lab, estimate, lower, upper, offScale };
}

function scoreTable(summary, unit) {
  const error =
    (name) =>
    ([, score]) =>
      number(score[name], 3);
  const columns = [
    ["", ([name]) => name, "wide"],
    [titled("RMSE", unit), error("rmse"), "number"],
    [titled("MAE", unit), error("mae"), "number"],
    ["R²", ([, score]) => fixed(score.r2, 2), "number"],
  ];
  return table(columns, [
    [h("strong", summary.method), summary],
    ...Object.entries(summary.baselines),
  ]);
}

function coverage({ scored, nominal_coverage: nominal, coverage: held, statuses }) {
  const shares = Object.entries(statuses).map(([name, { share }]) => `${percent(share)} ${name}`);
  return `The ${percent(nominal)} interval held ${percent(held)} of ${count(scored)} lab results. Estimates were ${shares.join(", ")}.`;
}
