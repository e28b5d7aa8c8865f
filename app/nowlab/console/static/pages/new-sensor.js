// From a history file to a live sensor, in four steps and a screening.
// A change to one discards the backtest after it, but keeps what was typed and what was made.

import { fill, h } from "../dom.js";
import { button } from "../parts/layout.js";
import { screeningPanel } from "../screening/panel.js";
import { AppliedRemedies } from "../setup/applied-remedies.js";
import { backtestPanel } from "../setup/backtest.js";
import { columnsStep, newDraft } from "../setup/columns.js";
import { fileStep } from "../setup/file.js";
import { sourceStep } from "../setup/from-source.js";
import { goLiveStep, stem } from "../setup/go-live.js";
import { nextSteps } from "../setup/next-steps.js";
import { followWork } from "../setup/progress.js";
import { onlyLatest, within } from "../signals.js";
import { guard } from "../unsaved.js";

export function newSensorPage(signal) {
  const slots = Array.from({ length: 4 }, () => new Slot(signal));
  const [columns, screening, backtest, goLive] = slots;
  const clear = (...some) => some.forEach((slot) => slot.clear());
  const draft = newDraft();
  let edited = false;

  function pickColumns(upload) {
    // Periods and times mean nothing in another file, or in another zone.
    draft.remedies = new AppliedRemedies(upload.query.timezone);
    const step = columnsStep(upload.outline, draft, {
      changed: () => clear(backtest, goLive),
      retargeted: () => clear(screening),
      screen: (failed, choice) => look(upload, choice, failed, step),
      backtest: (failed, choice) => test(upload, choice, failed),
    });
    columns.show(() => step.element);
  }

  function look(upload, choice, failed, step) {
    screening.show((shown) =>
      screeningPanel(shown, {
        subject: stem(upload.name),
        run: (advance) => runOnFiles("files/screening", shown, upload, choice, advance),
        apply: step.apply,
        next: h("div", { class: "actions" }, button("Run backtest", step.submit, { class: "primary" })),
        failed,
      }),
    );
    screening.element.scrollIntoView({ block: "nearest" });
  }

  function test(upload, choice, failed) {
    goLive.clear();
    backtest.show((shown) =>
      backtestPanel(shown, {
        title: "3. Backtest",
        subject: stem(upload.name),
        run: (advance) => runOnFiles("files/backtest", shown, upload, choice, advance),
        failed,
        passed: ({ settings }) =>
          goLive.show((open) => goLiveStep(open, upload, settings, draft.remedies, { busy, made })),
      }),
    );
    backtest.element.scrollIntoView({ block: "nearest" });
  }

  function busy(state) {
    file.inert = columns.element.inert = screening.element.inert = state;
  }

  function made(outcome) {
    edited = false;
    goLive.clear();
    steps.append(nextSteps(outcome));
    steps.lastChild.scrollIntoView({ block: "nearest" });
  }

  const file = fileStep(signal, () => clear(...slots), pickColumns);
  const steps = h("div", { class: "stack" }, file, slots.map((slot) => slot.element));
  file.after(sourceStep(signal));
  columns.element.addEventListener("input", () => (edited = true));
  guard(steps, () => edited);
  return [h("div", { class: "title" }, h("h1", "New sensor")), steps];
}

/** Ending the request ends the work. */
function runOnFiles(path, shown, { name, query, parts }, choice, advance) {
  const ending = within(shown);
  const request = {
    query: { ...query, ...choice, file_name: name },
    body: new Blob(parts),
    signal: ending.signal,
  };
  return { outcome: followWork(path, request, advance), cancel: () => ending.abort() };
}

/** A step's place on the page. Clearing it ends whatever the step has running. */
class Slot {
  element = h("div", { class: "slot" });
  #renew;

  constructor(leaving) {
    this.#renew = onlyLatest(leaving);
  }

  show(build) {
    fill(this.element, build(this.#renew()));
  }

  clear() {
    this.show(() => null);
  }
}
