// The strip above each of a sensor's pages: its estimate now, and how far to trust it.

import { h } from "../dom.js";
import { plural, stamp } from "../format.js";
import {
  badge,
  batchText,
  conditionBadges,
  conditionOf,
  estimateText,
  glancesOf,
  intervalText,
  lastLabText,
  scoreText,
} from "./condition.js";
import { folded, quiet, stacked } from "./layout.js";

const SHOWN_REASONS = 2;

/** Batches that run side by side get a strip each. */
export const headline = (glance, now, lost) =>
  h(
    "section",
    { "aria-label": "Now" },
    glancesOf(glance).map((one, index) => strip(one, conditionOf(one, now, lost), now, index === 0)),
  );

function strip(glance, condition, now, first) {
  const { estimate } = glance;
  const cell = (kind, title, ...content) => h("div", { class: kind }, h("h2", title), content);
  const time = estimate && quiet(stamp(estimate.time, glance.timezone));
  return h(
    "div",
    { class: `headline ${condition.level}` },
    cell(
      "estimate",
      [glance.target ?? "Estimate", batchText(glance) && [" · ", h("strong", batchText(glance))]],
      stacked(estimateText(glance, condition), intervalText(glance, condition)),
    ),
    cell(
      "status",
      "Status",
      h("div", conditionBadges(condition), " ", time),
      reasons(condition.why),
    ),
    first && [
      cell("lab", "Last lab result", lastLabText(glance, now)),
      cell("score", "Against the lab alone", scoreText(glance)),
      cell("model", "Model", modelText(glance)),
    ],
  );
}

export function reasons(messages, shown = SHOWN_REASONS) {
  const more = messages.slice(shown).map((message) => h("p", message));
  return h(
    "div",
    { class: "reasons" },
    messages.slice(0, shown).join(" "),
    more.length > 0 && folded(plural(more.length, "more reason"), more),
  );
}

function modelText({ method, version, pinned }) {
  const state = version === null ? "no version yet" : `version ${version}`;
  return stacked([method, pinned && [" ", badge("uncertain", "Pinned")]], state);
}
