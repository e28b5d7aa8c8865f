// The frame around a sensor's tabs.

import { fill, h, patch } from "../dom.js";
import { follow } from "../live.js";
import { headline } from "../parts/headline.js";
import { empty, failure, quiet } from "../parts/layout.js";
import { poll } from "../poll.js";
import { OVERVIEW, assetLink, reopen, sensorLink } from "../routes.js";
import { readSensor } from "../sensor-state.js";
import { coversAssetOf } from "../session.js";
import { within } from "../signals.js";
import { hasUnsaved } from "../unsaved.js";
import { backtestTab } from "./backtest.js";
import { controlTab } from "./control.js";
import { labTab } from "./lab.js";
import { modelsTab } from "./models.js";
import { reportTab } from "./report.js";
import { screeningTab } from "./screening.js";
import { settingsTab } from "./settings.js";
import { trendTab } from "./trend.js";

const TABS = {
  trend: ["Trend", trendTab],
  lab: ["Lab", labTab],
  screening: ["Screening", screeningTab],
  backtest: ["Backtest", backtestTab],
  models: ["Models", modelsTab],
  control: ["Control", controlTab],
  report: ["Report", reportTab],
  settings: ["Settings", settingsTab],
};

export function sensorPage(leaving, name, wantedTab) {
  const tab = Object.hasOwn(TABS, wantedTab) ? wantedTab : "trend";
  const refused = within(leaving);
  const { signal } = refused;
  const [about, now, body] = [quiet(), h("div"), h("div", { class: "stack" }, empty("Loading…"))];

  function refuse(problem) {
    refused.abort();
    const why = problem.status === 404 ? "There is no sensor of this name." : problem.message;
    fill(now);
    fill(body, empty(`${why} `, h("a", { href: OVERVIEW }, "Back to the overview.")));
  }

  const show = ({ sensors, time }, lost) => patch(now, headline(sensors[0], time, lost));
  follow(signal, { sensor: name }, show, refuse);
  // A reload would wipe the edits of the settings form, which looks for others' changes itself.
  watchSettings(signal, name, tab !== "settings", body, (sensor) => {
    const asset = sensor.asset && [
      "Asset ",
      coversAssetOf(name) ? h("a", { href: assetLink(sensor.asset) }, sensor.asset) : sensor.asset,
      " · ",
    ];
    fill(about, asset, `Times in ${sensor.timezone}`);
    fill(body, TABS[tab][1](signal, sensor));
  });
  return [h("div", { class: "title" }, h("h1", name), tabs(name, tab), about), now, body];
}

function tabs(name, current) {
  const link = ([tab, [title]]) =>
    h("a", { href: sensorLink(name, tab), "aria-current": tab === current && "page" }, title);
  return h("nav", { class: "tabs" }, Object.entries(TABS).map(link));
}

/** Calls `start` once with an object that then stays current. New settings may reload the page. */
function watchSettings(signal, name, reloads, body, start) {
  let sensor = null;
  poll(signal, {
    every: 5000,
    load: (request) => readSensor(name, request),
    show(view) {
      if (!sensor) start((sensor = view));
      else if (sensor.digest === view.digest || !reloads) Object.assign(sensor, view);
      else if (!document.querySelector("dialog") && !hasUnsaved()) reopen();
    },
    // Later, the headline reports a lost service and a deleted sensor.
    fail: (problem) => sensor || fill(body, failure(problem)),
  });
}
