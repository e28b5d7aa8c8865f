// Who changed what, newest first.

import { get } from "../api.js";
import { number, stamp, withUnit } from "../format.js";
import { empty, folded, panel, stacked } from "./layout.js";
import { pagedList } from "./pager.js";
import { table } from "./table.js";

const PAGE = 12;
const LONGEST_DETAIL = 160;
const UTC_TIME = /\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;
const MOVES = {
  "model.promote": "Model promoted",
  "model.pin": "Model pinned",
  "model.unpin": "Model unpinned",
  "model.rollback": "Model rolled back",
  "model.approve": "Version approved",
  "bias.reset": "Bias reset",
  "model.requested": "Training requested",
};

const SENTENCES = {
  "model.approve": ({ version, method, was, despite }) => [
    `Version ${version} of ${method}${was && was !== version ? `, in place of version ${was}` : ""}.`,
    despite,
  ],
  "bias.reset": ({ was, bias, at, note }, { target, timezone }) => [
    `From ${number(was, 3)} to ${withUnit(number(bias, 3), target.unit)}, as of ${stamp(at, timezone)}.`,
    note,
  ],
};

export function auditLog(signal, sensor) {
  const columns = [
    ["When, who", (entry) => stacked(stamp(entry.time, sensor.timezone), entry.actor), "time"],
    ["What", (entry) => stacked(action(entry), details(entry, sensor)), "wide"],
  ];
  const { list, pager, refresh } = pagedList(signal, {
    every: 5000,
    async load(before, request) {
      const query = { sensor: sensor.name, limit: PAGE + 1, before };
      const { entries } = await get("audit", query, request);
      return { rows: entries.slice(0, PAGE), next: entries[PAGE] && entries[PAGE - 1].id };
    },
    show: (rows) => (rows.length ? table(columns, rows) : empty("Nothing has been changed.")),
  });
  return { element: panel("Audit log", list, pager), refresh };
}

function action(entry) {
  return (
    MOVES[entry.action] ??
    entry.action[0].toUpperCase() + entry.action.slice(1).replace(/[._]/g, " ")
  );
}

function details({ action, detail }, sensor) {
  const sentence = SENTENCES[action]?.(detail, sensor).join(" ").trim();
  const text = sentence ?? inZone(listed(detail), sensor);
  if (text.length <= LONGEST_DETAIL) return text;
  return [`${text.slice(0, LONGEST_DETAIL)}…`, folded("Show all", text)];
}

const inZone = (text, { timezone }) =>
  text.replace(UTC_TIME, (time) => (Date.parse(time) ? stamp(time, timezone) : time));

function listed(detail) {
  if (detail.message) return detail.message + (detail.count > 1 ? ` (${detail.count} times)` : "");
  if (Array.isArray(detail.changes)) return detail.changes.join("; ").replaceAll(" -> ", " → ");
  const given = Object.entries(detail).filter(([, value]) => plain(value) !== "");
  return given.map(([name, value]) => `${name.replaceAll("_", " ")}: ${plain(value)}`).join("; ");
}

function plain(value) {
  if (value === null || typeof value !== "object") return String(value ?? "");
  return typeof value.name === "string" ? value.name : Object.values(value).map(plain).join(", ");
}
