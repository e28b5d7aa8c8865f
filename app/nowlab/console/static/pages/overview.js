import { sparkline } from "../charts/sparkline.js";
import { h, patch } from "../dom.js";
import { plural, stamp } from "../format.js";
import { follow } from "../live.js";
import {
  batchText,
  conditionBadges,
  conditionOf,
  estimateText,
  glancesOf,
  intervalText,
  lastLabText,
  scoreText,
} from "../parts/condition.js";
import { input } from "../parts/forms.js";
import { reasons } from "../parts/headline.js";
import { empty, quiet, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { NEW_SENSOR, sensorLink } from "../routes.js";
import { hasWholeSite, mayMake } from "../session.js";

const FILTER_FROM = 10; // sensors

export function overviewPage(signal) {
  const summary = h("span", { class: "quiet" });
  const list = h("section", { class: "panel overview" }, empty("Loading…"));
  const filter = input("filter", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    hidden: true,
  });

  follow(signal, {}, (overview, lost) => {
    filter.hidden = overview.sensors.length < FILTER_FROM && !filter.value;
    filter.oninput = () => patch(list, sensorTable(overview, lost, filter.value));
    filter.oninput();
    patch(summary, !lost && summaryText(overview.sensors));
  });
  return [h("div", { class: "title" }, h("h1", "Overview"), summary, filter), list];
}

function summaryText(sensors) {
  const needy = sensors.filter((one) => one.attention).length;
  const verdict = needy
    ? `${needy} need${needy === 1 ? "s" : ""} attention`
    : "none needs attention";
  return sensors.length ? `${plural(sensors.length, "sensor")}, ${verdict}` : "";
}

function sensorTable({ sensors, time }, lost, wanted) {
  if (!sensors.length) {
    const advice = mayMake()
      ? h("a", { href: NEW_SENSOR }, "Make one from a history file.")
      : "An admin can make one.";
    const none = hasWholeSite() ? "There are no sensors yet. " : "None of this key's sensors exists yet. ";
    return empty(none, advice);
  }
  const rows = sensors
    .filter((one) =>
      `${one.name} ${one.target ?? ""} ${one.asset ?? ""}`
        .toLowerCase()
        .includes(wanted.trim().toLowerCase()),
    )
    .flatMap(glancesOf)
    .map((one) => ({ ...one, condition: conditionOf(one, time, lost) }));
  if (!rows.length) return empty("No sensor matches the filter.");
  return table(
    [
      ["Sensor", nameCell, "name"],
      [
        "Estimate",
        (one) => stacked(estimateText(one, one.condition), intervalText(one, one.condition)),
        "estimate",
      ],
      ["Status", statusCell, "status"],
      ["Recent", (one) => sparkline(one, one.condition.trusted && !one.condition.past), "recent"],
      ["Last lab result", (one) => lastLabText(one, time), "lab"],
      ["Against the lab alone", scoreText, "score"],
    ],
    rows,
    (one) => ({ class: one.condition.level, "data-key": `${one.name}/${batchText(one)}` }),
  );
}

function nameCell(glance) {
  const { name, target, asset } = glance;
  const about = [batchText(glance), target, asset && `asset ${asset}`].filter(Boolean).join(" · ");
  return stacked(h("a", { href: sensorLink(name) }, name), about);
}

function statusCell({ condition, estimate, timezone }) {
  const time = estimate && quiet(`${stamp(estimate.time, timezone)} ${timezone}`);
  return [
    h("div", { class: "state" }, conditionBadges(condition), time),
    reasons(condition.why, 1),
  ];
}
