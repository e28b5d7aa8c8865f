// Step 3: replay the file, and show how a sensor would have done.

import { Problem, lines, send } from "../api.js";
import { EstimateChart, estimateLegend } from "../charts/estimate-chart.js";
import { parityPlot } from "../charts/scatter.js";
import { fill, h } from "../dom.js";
import { save } from "../downloads.js";
import { count, fixed, number, percent, seconds, titled } from "../format.js";
import { badge } from "../parts/condition.js";
import { RANK_COLUMNS } from "../parts/inputs.js";
import { button, failure, note, panel } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { within } from "../signals.js";

const SHOWN_TAGS = 8;

/** `passed(settings)` runs once there are findings. Ending the request ends the backtest. */
export function backtestStep(signal, upload, choice, passed) {
  const cancelled = within(signal);
  const [bar, stage] = [
    h("progress", { "aria-label": "Backtest" }),
    h("span", "Reading the file and training…"),
  ];
  const body = h("div", h("div", { class: "progress" }, bar, stage));
  const tools = h(
    "div",
    button("Cancel", () => cancelled.abort()),
  );

  function advance({ done, total }) {
    Object.assign(bar, { max: total, value: done });
    fill(stage, `Replayed ${count(done)} of ${count(total)} samples`);
  }

  function finish({ findings, report }) {
    const name = `${upload.history.file.name.replace(/\.\w+$/, "")}-backtest.html`;
    fill(
      tools,
      button("Save report", () => save(new Blob([report], { type: "text/html" }), name)),
    );
    fill(body, showFindings(signal, findings));
    passed(findings.settings);
  }

  run(cancelled.signal, upload, choice, advance).then(finish, (problem) => {
    fill(tools);
    fill(body, cancelled.signal.aborted ? note("Cancelled.") : failure(problem));
  });
  return panel("3. Backtest", body, tools);
}

async function run(signal, { history, lab, options }, choice, advance) {
  const query = { ...options, ...choice, file_name: history.file.name, lab_bytes: lab?.file.size };
  const body = lab ? new Blob([history.file, lab.file]) : history.file;
  const response = await send("POST", "files/backtest", { query, body, signal });
  let last = null;
  for await (const event of lines(response)) {
    if (event.event === "progress") advance(event);
    else if (event.event !== "working") last ??= event;
  }
  signal.throwIfAborted();
  if (last?.event === "done") return last;
  throw new Problem(last?.detail ?? "The connection ended before the backtest did. Run it again.");
}

function showFindings(signal, { settings, summary, trend, pairs, tags, notes }) {
  const { target } = settings;
  const chart = new EstimateChart(signal, { target, timezone: settings.timezone }, { height: 260 });
  chart.draw(trend);
  const points = pairs.map(({ time, reference, estimate }) => ({
    time: seconds(time),
    lab: reference,
    estimate,
  }));
  const loses = Object.values(summary.baselines).some((rival) => rival.rmse < summary.rmse);
  return [
    h(
      "p",
      { class: "verdict" },
      loses && [badge("uncertain", "Check"), " "],
      `The method ${summary.verdict}`,
    ),
    chart.element,
    estimateLegend(settings.coverage, "", false),
    h(
      "div",
      { class: "columns thirds" },
      parityPlot(points, target.unit),
      h(
        "div",
        scoreTable(summary, target.unit),
        note(coverage(summary)),
        notes.map((text) => note(text)),
      ),
      table([["Input", (rank) => rank.tag, "name"], ...RANK_COLUMNS], tags.slice(0, SHOWN_TAGS)),
    ),
  ];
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
