// From a history file to a live sensor, in four steps.
// A change to one discards the backtest after it, but keeps what was typed and what was made.

import { fill, h } from "../dom.js";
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
  const [columns, backtest, goLive] = [new Slot(signal), new Slot(signal), new Slot(signal)];
  const clear = (...slots) => slots.forEach((slot) => slot.clear());
  const draft = newDraft();
  let edited = false;

  function pickColumns(upload) {
    const changed = () => clear(backtest, goLive);
    const run = (failed, choice) => test(upload, choice, failed);
    columns.show(() => columnsStep(upload.outline, draft, changed, run));
  }

  function test(upload, choice, failed) {
    goLive.clear();
    backtest.show((shown) =>
      backtestPanel(shown, {
        title: "3. Backtest",
        subject: stem(upload.name),
        run: (advance) => runBacktest(shown, upload, choice, advance),
        failed,
        passed: ({ settings }) =>
          goLive.show((open) => goLiveStep(open, upload, settings, { busy, made })),
      }),
    );
    backtest.element.scrollIntoView({ block: "nearest" });
  }

  function busy(state) {
    file.inert = columns.element.inert = state;
  }

  function made(outcome) {
    edited = false;
    goLive.clear();
    steps.append(nextSteps(outcome));
    steps.lastChild.scrollIntoView({ block: "nearest" });
  }

  const file = fileStep(signal, () => clear(columns, backtest, goLive), pickColumns);
  const steps = h("div", { class: "stack" }, file, columns.element, backtest.element, goLive.element);
  file.after(sourceStep(signal));
  columns.element.addEventListener("input", () => (edited = true));
  guard(steps, () => edited);
  return [h("div", { class: "title" }, h("h1", "New sensor")), steps];
}

/** Ending the request ends the backtest. */
function runBacktest(shown, { name, query, parts }, choice, advance) {
  const ending = within(shown);
  const request = {
    query: { ...query, ...choice, file_name: name },
    body: new Blob(parts),
    signal: ending.signal,
  };
  return { outcome: followWork("files/backtest", request, advance), cancel: () => ending.abort() };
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
