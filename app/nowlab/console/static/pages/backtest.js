// How a sensor would have done on its stored history. None of this was served, or enters a score.

import { get, sensorPath } from "../api.js";
import { fill, h } from "../dom.js";
import { badge } from "../parts/condition.js";
import { asTag } from "../parts/fields.js";
import { form } from "../parts/forms.js";
import { empty, note, panel } from "../parts/layout.js";
import { currentRoute } from "../routes.js";
import { backtestPanel } from "../setup/backtest.js";
import { followWork } from "../setup/progress.js";
import { studyFields } from "../setup/study-fields.js";
import { onlyLatest } from "../signals.js";

const FEWEST_RESULTS = 11;
const TITLE = "Backtest";
const PREFACE =
  "The stored history, replayed with the present settings. Each estimate used only what had arrived by then. None was served, and none counts in a live score.";
const STUDIES = "This changes nothing. To use a shortlist, remove the other inputs under Settings.";

let running = null; // it goes on from one of a sensor's tabs to the next
addEventListener("hashchange", () => currentRoute().name !== running?.name && running?.cancel());
addEventListener("signedout", () => running?.cancel());

export function backtestTab(signal, sensor) {
  if (sensor.counts.labels < FEWEST_RESULTS) {
    return panel(TITLE, empty(`A backtest needs ${FEWEST_RESULTS} lab results or more.`));
  }
  const [slot, fields, renew] = [h("div", { class: "slot" }), studyFields(), onlyLatest(signal)];
  const show = (studies) => fill(slot, backtestOf(renew(), sensor, studies));
  fields.offer(sensor.inputs.map((tag) => asTag(tag).name));
  const entry = form(fields.element, "Run backtest", (values) => show(fields.read(values)));
  show(running?.name === sensor.name ? running.studies : {});
  return h("div", { class: "stack" }, slot, panel("Fewer inputs or results", [entry, note(STUDIES)]));
}

function backtestOf(signal, sensor, studies = {}) {
  return backtestPanel(signal, {
    title: TITLE,
    subject: sensor.name,
    preface: note(badge("uncertain", "Not live"), " ", PREFACE),
    run: (advance) => Object.assign(runOf(sensor, studies), { advance }),
  });
}

/** For the top of the trend: the backtest, if the sensor has results and has served nothing. */
export function backtestUntilLive(signal, sensor) {
  const slot = h("div", { class: "slot" });
  if (sensor.counts.labels >= FEWEST_RESULTS && sensor.counts.samples) {
    get(sensorPath(sensor.name, "/estimates"), { limit: 1 }, signal).then(
      ({ estimates }) => estimates.length || fill(slot, backtestOf(signal, sensor)),
      () => {}, // the trend reports a lost service
    );
  }
  return slot;
}

function runOf({ name, digest }, studies) {
  const key = JSON.stringify([name, digest, studies]);
  if (running?.key === key) return running;
  running?.cancel();
  const ending = new AbortController();
  const run = { name, key, studies, cancel: () => ending.abort() };
  const request = { query: studies, signal: ending.signal };
  run.outcome = followWork(sensorPath(name, "/backtest"), request, (event) => run.advance(event));
  run.outcome.catch(() => {}).then(() => running === run && (running = null));
  return (running = run);
}
