// @ts-check
// Long work on the page: its progress, and then its outcome, whose report can be saved.

import { fill, h } from "../dom.js";
import { save } from "../downloads.js";
import { button, failure, note, panel } from "../parts/layout.js";
import { progressBar } from "./progress.js";

/**
 * `run(advance)` starts it, and gives `{outcome, cancel}`. `subject` and `name` name the report.
 * `show(outcome)` gives what to show of it, and `failed(problem)` runs if there is none.
 * @param {AbortSignal} signal
 * @param {{
 *   title: string, name: string, stages: {working: string, done: string}, subject: string,
 *   preface?: unknown, run: Function, show: Function, failed?: Function,
 * }} work
 */
export function workPanel(signal, { title, name, stages, subject, preface, run, show, failed }) {
  const [body, tools] = [h("div"), h("div")];

  function start() {
    const progress = progressBar(name, { sending: null, ...stages });
    const { outcome, cancel } = run(progress.advance);
    fill(body, progress.element);
    fill(tools, button("Cancel", cancel));
    outcome.then(finish, (/** @type {Error} */ problem) => {
      fill(tools, button("Run again", start));
      fill(body, problem.name === "AbortError" ? note("Cancelled.") : failure(problem));
      failed?.(problem);
    });
  }

  /** @param {{report: string}} outcome */
  function finish(outcome) {
    if (signal.aborted) return;
    const page = new Blob([outcome.report], { type: "text/html" });
    fill(
      tools,
      button("Save report", () => save(page, `${subject}-${name.toLowerCase()}.html`)),
    );
    fill(body, show(outcome));
  }

  start();
  return panel(title, [preface, body], tools);
}
