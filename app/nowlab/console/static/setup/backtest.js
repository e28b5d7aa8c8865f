// A backtest on the page: its progress, and then its findings.

import { fill, h } from "../dom.js";
import { save } from "../downloads.js";
import { button, failure, note, panel } from "../parts/layout.js";
import { showFindings } from "./findings.js";
import { progressBar } from "./progress.js";

const STAGES = { working: "Reading the history and training…", done: "Replayed" };

/**
 * `run(advance)` starts it, and gives `{outcome, cancel}`. `subject` names the saved report.
 * `passed(findings)` runs once there are any, and else `failed(problem)`.
 */
export function backtestPanel(signal, { title, subject, run, preface, passed, failed }) {
  const [body, tools] = [h("div"), h("div")];

  function start() {
    const progress = progressBar("Backtest", STAGES);
    const { outcome, cancel } = run(progress.advance);
    fill(body, progress.element);
    fill(tools, button("Cancel", cancel));
    outcome.then(finish, (problem) => {
      fill(tools, button("Run again", start));
      fill(body, problem.name === "AbortError" ? note("Cancelled.") : failure(problem));
      failed?.(problem);
    });
  }

  function finish({ findings, report }) {
    if (signal.aborted) return;
    const page = new Blob([report], { type: "text/html" });
    fill(
      tools,
      button("Save report", () => save(page, `${subject}-backtest.html`)),
    );
    fill(body, showFindings(signal, findings));
    passed?.(findings);
  }

  start();
  return panel(title, [preface, body], tools);
}
