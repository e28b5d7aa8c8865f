// The report's tab: the service's own page for a period, in a frame that runs no scripts.

import { send, sensorPath } from "../api.js";
import { fill, h } from "../dom.js";
import { save } from "../downloads.js";
import { stamp } from "../format.js";
import { field, inlineForm, input } from "../parts/forms.js";
import { button, empty, panel } from "../parts/layout.js";
import { keepPageState, pageState } from "../routes.js";
import { onlyLatest } from "../signals.js";

const DAY = 86400;
const SPANS = [
  ["Day", 1],
  ["Week", 7],
  ["Month", 30],
  ["Year", 365],
];
const TIME = {
  pattern: "\\s*\\d{4}-\\d\\d-\\d\\d.*",
  title: "Write it as YYYY-MM-DD, or with the time as YYYY-MM-DD hh:mm.",
  size: 17,
};

export function reportTab(signal, { name, timezone }) {
  const sheet = h("div");
  const kept = pageState();
  const start = input("start", { ...TIME, value: kept.start, placeholder: "30 days before" });
  const end = input("end", { ...TIME, value: kept.end, placeholder: "now" });
  const saving = button("Save", () => save(shown, `${name}-report.html`), { disabled: true });
  const attempt = onlyLatest(signal);
  let shown = null;

  async function show(query) {
    keepPageState(query);
    const own = attempt();
    saving.disabled = true;
    fill(sheet, empty("Loading…"));
    try {
      shown = await (await send("GET", sensorPath(name, "/report"), { query, signal: own })).blob();
    } catch (problem) {
      if (own.aborted) return;
      fill(sheet);
      throw problem;
    }
    saving.disabled = false;
    fill(sheet, frame(shown, own));
  }

  function showLast(days) {
    start.value = stamp(Date.now() / 1000 - days * DAY, timezone).slice(0, 16);
    end.value = "";
    period.requestSubmit();
  }

  const period = inlineForm([field("From", start), field("To", end)], "Show", show, saving);
  const spans = SPANS.map(([text, days]) => button(text, () => showLast(days)));
  period.onsubmit(new Event("submit"));
  return panel("Report", [period, sheet], h("div", { class: "group" }, spans));
}

/** As tall as its page, so that only the console scrolls. */
function frame(page, signal) {
  const address = URL.createObjectURL(page);
  const element = h("iframe", { title: "The report", src: address, sandbox: "allow-same-origin" });
  const fit = () => {
    const root = element.contentDocument?.documentElement;
    if (root) element.style.height = `${root.offsetHeight + 1}px`;
  };
  element.addEventListener("load", fit);
  addEventListener("resize", fit, { signal });
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return element;
}
