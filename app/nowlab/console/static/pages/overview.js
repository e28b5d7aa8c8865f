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
import { button, empty, quiet, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { NEW_SENSOR, sensorLink } from "../routes.js";
import { hasWholeSite, mayMake } from "../session.js";

const FILTER_FROM = 10; // sensors
const PAGE = 50;
const TYPING = 150; // milliseconds without a key before the search is sent

export function overviewPage(signal) {
  const summary = h("span", { class: "quiet" });
  const list = h("section", { class: "panel overview" }, empty("Loading…"));
  const pager = h("div", { class: "group" });
  const filter = input("filter", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    maxlength: 200,
    hidden: true,
  });
  const query = { search: "", limit: PAGE, offset: 0 };
  let typing;

  const refresh = follow(signal, query, (overview, lost) => {
    const { sensors, total } = overview;
    if (!lost && !sensors.length && query.offset) turn(0); // the page's sensors have gone
    filter.hidden = total < FILTER_FROM && !query.search && document.activeElement !== filter;
    patch(list, sensorTable(overview, lost, query.search));
    patch(summary, !lost && summaryText(overview, query.search));
    patch(pager, !lost && total > PAGE && pageButtons(overview, query.offset, turn));
  });

  function turn(offset) {
    Object.assign(query, { search: filter.value.trim(), offset });
    refresh();
  }

  filter.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(turn, TYPING, 0);
  };
  return [h("div", { class: "title" }, h("h1", "Overview"), summary, filter), list, pager];
}

function summaryText({ total, need_attention: needy }, search) {
  const verdict = needy
    ? `${needy} need${needy === 1 ? "s" : ""} attention`
    : "none needs attention";
  return total ? `${plural(total, search ? "matching sensor" : "sensor")}, ${verdict}` : "";
}

function pageButtons({ sensors, total, next }, offset, turn) {
  return [
    button("Previous", () => turn(Math.max(offset - PAGE, 0)), { disabled: !offset }),
    button("Next", () => turn(next), { disabled: next === null }),
    quiet(`${offset + 1} to ${offset + sensors.length} of ${total}`),
  ];
}

function sensorTable({ sensors, time }, lost, search) {
  if (!sensors.length && search) return empty("No sensor matches the filter.");
  if (!sensors.length) {
    const advice = mayMake()
      ? h("a", { href: NEW_SENSOR }, "Make one from a history file.")
      : "An admin can make one.";
    const none = hasWholeSite() ? "There are no sensors yet. " : "None of this key's sensors exists yet. ";
    return empty(none, advice);
  }
  const rows = sensors
    .flatMap(glancesOf)
    .map((one) => ({ ...one, condition: conditionOf(one, time, lost) }));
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
