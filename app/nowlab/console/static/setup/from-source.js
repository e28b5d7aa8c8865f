// @ts-check
// The way to a new sensor with no file: a connector fetches its history, and then feeds it.

import { call, get, Problem, post, sensorPath } from "../api.js";
import { NEW } from "../conditions.js";
import { fill, h } from "../dom.js";
import { plural, stamp } from "../format.js";
import { row, textField } from "../parts/fields.js";
import { durationField, field, form, NAME, select } from "../parts/forms.js";
import { advice, button, failure, folded, note, panel } from "../parts/layout.js";
import { zoneField } from "../parts/zone-field.js";
import { poll } from "../poll.js";
import { sensorLink } from "../routes.js";
import { within } from "../signals.js";

/**
 * @typedef {{name: string, tags: string[]}} Source
 * @typedef {object} Fetch
 * @property {number} id
 * @property {"running" | "done" | "cancelled"} state
 * @property {string} reached
 * @property {number} share_done
 * @property {string | null} error
 * @property {number} samples
 * @property {Record<string, number>} bad_rows
 * @property {string[]} missing_tags
 */

const TITLE = "Or fetch the history from a connector";
const DAY = { size: 16, placeholder: "YYYY-MM-DD" };

/**
 * Returns the step's place on the page. It stays empty unless a connector can fetch history.
 * @param {AbortSignal} signal
 */
export function sourceStep(signal) {
  const place = h("div", { class: "slot" });
  /** @param {{sources: Source[]}} answer */
  const offer = ({ sources }) =>
    sources.length && fill(place, panel(TITLE, [sourceForm(signal, sources)]));
  get("sources", {}, signal).then(offer, () => {});
  return place;
}

/** @type {(signal: AbortSignal, sources: Source[]) => HTMLElement} */
function sourceForm(signal, sources) {
  const whole = h("div");
  const tags = h("textarea", { name: "inputs", rows: 5, required: true, spellcheck: "false" });
  const known = [...new Set(sources.flatMap((one) => one.tags))];
  const names = sources.map(({ name }) => name);
  const fields = [
    row(
      field("Source", select("source", names.length > 1 ? [["", "All"], ...names] : names)),
      textField("First day", "start", null, { ...DAY, required: true }),
      textField("Up to", "end", null, { ...DAY, placeholder: "the present" }),
      zoneField("Plant's zone"),
    ),
    row(
      textField("New sensor's name", "sensor", null, { required: true, ...NAME }),
      textField("What the lab measures", "target", null, { required: true }),
      durationField("Time to a result", "lab_delay", { required: true }),
    ),
    field("Tags to read", tags, "One a line, as the source names them."),
    known.length > 0 && folded("Tags that it has given", note(known.join(", "))),
  ];
  /** @type {string | null} */
  let made = null; // by an earlier try, whose fetch was refused

  /** @param {Record<string, string>} values */
  async function begin({ sensor, source, start, end, target, lab_delay, timezone, inputs }) {
    const listed = inputs.split(/[\n\t]+/).map((one) => one.trim());
    const body = { inputs: listed.filter(Boolean), target, lab_delay, timezone: timezone || "UTC" };
    requireDates({ start, end });
    await call("PUT", sensorPath(sensor), { body, basedOn: made === sensor ? undefined : NEW });
    made = sensor;
    const range = { sensor, start, end: end || null, source: source || null };
    const { fetches } = await post("fetches", range);
    fill(whole, progressOf(signal, sensor, body.timezone, fetches));
  }

  whole.append(form(fields, "Make it and fetch", begin));
  return whole;
}

/**
 * Refuses a mistyped date before the sensor is made.
 * @param {Record<string, string>} dates
 */
function requireDates(dates) {
  for (const [name, text] of Object.entries(dates)) {
    if (text && !/^\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?$/.test(text)) {
      throw new Problem("Write the date as YYYY-MM-DD.", 0, name);
    }
  }
}

/** @type {(signal: AbortSignal, sensor: string, zone: string, begun: Fetch[]) => HTMLElement} */
function progressOf(signal, sensor, zone, begun) {
  const following = within(signal);
  const bar = h("progress", { "aria-label": "Fetching", max: begun.length, value: 0 });
  const [stage, trouble] = [h("span", "Waiting for the connector…"), h("div")];
  const fail = (/** @type {Error} */ problem) => fill(trouble, failure(problem));
  const cancel = () =>
    Promise.all(begun.map(({ id }) => call("DELETE", `fetches/${id}`))).catch(fail);
  const element = h(
    "div",
    h("div", { class: "progress" }, bar, stage, button("Cancel", cancel)),
    trouble,
    note("You can leave this page. The connector goes on, also after a restart."),
  );

  /** @param {{fetches: Fetch[]}} answer */
  function show({ fetches }) {
    const own = fetches.filter(({ id }) => begun.some((one) => one.id === id));
    const running = own.find(({ state }) => state === "running");
    if (!running) {
      following.abort();
      fill(element, outcome(sensor, own));
      return;
    }
    bar.value = own.reduce((sum, one) => sum + one.share_done, 0);
    fill(stage, `${plural(samplesOf(own), "sample")}, up to ${stamp(running.reached, zone)}`);
    fill(trouble, running.error && failure({ message: `${running.error} It keeps trying.` }));
  }

  const load = (/** @type {AbortSignal} */ request) => get("fetches", { sensor }, request);
  poll(following.signal, { every: 500, load, show, fail });
  return element;
}

/** @param {Fetch[]} fetches */
const samplesOf = (fetches) => fetches.reduce((sum, one) => sum + one.samples, 0);

/** @type {(sensor: string, fetches: Fetch[]) => unknown[]} */
function outcome(sensor, fetches) {
  const whole = fetches.every(({ state }) => state === "done");
  const missing = (fetches[0]?.missing_tags ?? []).filter((tag) =>
    fetches.every((one) => one.missing_tags.includes(tag)),
  );
  const bad = fetches.flatMap((one) => Object.entries(one.bad_rows));
  const stored = `${whole ? "Fetched" : "Cancelled after"} ${plural(samplesOf(fetches), "sample")}. `;
  return [
    h("p", { class: "verdict" }, stored, h("a", { href: sensorLink(sensor) }, `Open ${sensor}`)),
    advice([
      ...(whole && missing.length ? [`No reading was found for ${missing.join(", ")}.`] : []),
      ...bad.map(([why, count]) => `${plural(count, "bad row")}: ${why}`),
    ]),
    note(
      "The connector feeds it from now on. It trains once it has lab results: from [[sql.results]] in the connectors' file, or from a file on its Settings tab.",
    ),
  ];
}
