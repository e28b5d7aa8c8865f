// The building blocks of every page.

import { h } from "../dom.js";

export const quiet = (...content) => h("span", { class: "quiet" }, content);
export const empty = (...content) => h("p", { class: "empty" }, content);
export const note = (...content) => h("p", { class: "note" }, content);
export const failure = (problem) =>
  h("p", { class: "failure", role: "alert" }, `⚠ ${problem.message}`);
export const stacked = (main, below) => [
  h("div", main),
  below && h("div", { class: "below" }, below),
];
export const button = (text, onclick, more = {}) =>
  h("button", { type: "button", onclick, ...more }, text);

export const advice = (sentences) =>
  sentences.length > 0 && h("div", { class: "advice" }, sentences.map((text) => h("p", text)));
export const secret = (about, key) => h("p", { class: "secret" }, about, " ", h("code", key));

/** `rest` unfolds on a click, a tap or a key. */
export const folded = (summary, rest) =>
  h("details", { class: "folded" }, h("summary", summary), rest);

export function panel(title, content, tools = null) {
  const head = h("header", h("h2", title), tools && h("div", { class: "tools" }, tools));
  return h("section", { class: "panel", "aria-label": title }, head, content);
}
