// @ts-check
// Each spectrum's newest scan against the usual band, with the regions that the estimate rests on.

import { get, sensorPath } from "../api.js";
import { legendEntry } from "../charts/legend.js";
import { axis, BOTTOM, grid, LEFT, plot, RIGHT, TOP } from "../charts/plot.js";
import { h, patch, svg } from "../dom.js";
import { percent, stamp } from "../format.js";
import { poll } from "../poll.js";
import { empty, failure, note, panel } from "./layout.js";

/**
 * @typedef {object} Spectrum
 * @property {string} name
 * @property {string} unit
 * @property {string[]} channels
 * @property {string | null} time
 * @property {(number | null)[] | null} scan
 * @property {number[] | null} low
 * @property {number[] | null} high
 * @property {{first: number, last: number, share: number}[]} regions
 */

const TICKS = [0.1, 0.3, 0.5, 0.7, 0.9];

/** @param {{kind?: string}} tag */
export const isSpectrum = (tag) => tag.kind === "spectrum";

/**
 * @param {AbortSignal} signal
 * @param {{name: string, timezone: string, inputs: {kind?: string}[]}} sensor
 */
export function spectraPanels(signal, sensor) {
  if (!sensor.inputs.some(isSpectrum)) return null;
  const slot = h("div", { class: "slot" });
  poll(signal, {
    every: 15000,
    load: (/** @type {AbortSignal} */ request) =>
      get(sensorPath(sensor.name, "/spectra"), {}, request),
    show: (/** @type {{spectra: Spectrum[]}} */ { spectra }) =>
      patch(
        slot,
        spectra.map((one) => panel(`Scan of ${one.name}`, drawn(one, sensor.timezone))),
      ),
    fail: (/** @type {Error} */ problem) => patch(slot, panel("Scans", failure(problem))),
  });
  return slot;
}

/**
 * @param {Spectrum} spectrum
 * @param {string} zone
 */
function drawn(spectrum, zone) {
  const { channels, time, scan, low, high, regions } = spectrum;
  if (!scan) return empty("The newest samples have no scan.");
  const places = regions.map(
    ({ first, last, share }) => `${channels[first]} to ${channels[last]} (${percent(share)})`,
  );
  return [
    h(
      "div",
      { class: "scans" },
      scanPlot(`Scan of ${spectrum.name}`, spectrum, () => 0),
      low &&
        high &&
        scanPlot(
          "Less the band's middle",
          spectrum,
          (at) => ((low[at] ?? 0) + (high[at] ?? 0)) / 2,
        ),
    ),
    h(
      "div",
      { class: "legend" },
      legendEntry("line", `Scan of ${stamp(time, zone)}`),
      low && legendEntry("band", "Nine scans in ten"),
      places.length > 0 && legendEntry("region", "Regions that matter"),
    ),
    places.length > 0 && note(`The estimate rests most on ${places.join(", ")}.`),
  ];
}

/**
 * A scan differs from the usual one by a small share of its height, so it is drawn both ways.
 * @param {string} title
 * @param {Spectrum} spectrum
 * @param {(at: number) => number} level
 */
function scanPlot(title, { channels, unit, scan, low, high, regions }, level) {
  const [line = [], lower = [], upper = []] = [scan, low, high].map((values) =>
    (values ?? [])
      .map((value, at) => ({ at, value: (value ?? Number.NaN) - level(at) }))
      .filter(({ value }) => !Number.isNaN(value)),
  );
  const x = axis([0, channels.length - 1], LEFT, RIGHT);
  const y = axis(
    [...line, ...lower, ...upper].map((one) => one.value),
    BOTTOM,
    TOP,
  );
  const path = (/** @type {{at: number, value: number}[]} */ points) =>
    `M${points.map(({ at, value }) => `${x.at(at)},${y.at(value)}`).join("L")}`;
  const labels = TICKS.map((share) => Math.round(share * (channels.length - 1))).map((at) => [
    x.at(at),
    channels[at]?.slice(-10),
  ]);
  return plot(
    title,
    regions.map(({ first, last }) =>
      svg("path", {
        class: "region",
        d: `M${x.at(first)},${TOP}H${x.at(last + 1)}V${BOTTOM}H${x.at(first)}Z`,
      }),
    ),
    grid(y, labels, "Channel", unit ? `${title} (${unit})` : title),
    lower.length > 0 &&
      svg("path", { class: "usual", d: `${path([...lower, ...upper.reverse()])}Z` }),
    svg("path", { class: "scan", d: path(line) }),
  );
}
