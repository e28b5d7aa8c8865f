// Numbers, durations and times as operators read them. Times are in the plant's zone.

export const NONE = "–";
const SPANS = [
  ["y", 365.25 * 86400],
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];
const clocks = new Map();

export const seconds = (iso) => Date.parse(iso) / 1000;
export const iso = (time) => new Date(time * 1000).toISOString();
export const percent = (share) => `${Math.round(100 * share)}%`;
export const withUnit = (text, unit) => (unit && text !== NONE ? `${text}\u00a0${unit}` : text);
export const titled = (name, unit) => (unit ? `${name} (${unit})` : name);
export const ofBatch = ({ batch }) => (batch ? `, batch ${batch}` : "");
export const count = (number) => number.toLocaleString("en").replaceAll(",", "\u202f");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Decimals that give a number of this size so many significant digits. */
export function decimals(size, digits) {
  const wanted = size > 0 ? digits - 1 - Math.floor(Math.log10(size)) : digits - 1;
  return Math.min(Math.max(wanted, 0), 20);
}

/** An estimate is written only as finely as its interval warrants. */
export function decimalsOf(estimate) {
  const halfWidth = (estimate.upper - estimate.lower) / 2;
  const size = Math.abs(estimate.value);
  return Math.min(decimals(halfWidth || size, 2), decimals(Math.max(size, halfWidth), 6));
}

export function fixed(value, places) {
  if (value === null || value === undefined) return NONE;
  const text =
    Math.abs(value) >= 1e9 || places > 9 ? value.toExponential(2) : value.toFixed(places);
  return Number(text) === 0 ? text.replace("-", "") : text.replace(/^-/, "−");
}

export const number = (value, digits = 4) => fixed(value, decimals(Math.abs(value), digits));

export function signed(value, places) {
  const text = fixed(value, places);
  return value > 0 && Number(text) !== 0 ? `+${text}` : text;
}

/** As the lab wrote it; only a computed value with endless digits is cut. */
export const labValue = ({ qualifier, value }) => `${qualifier}${Number(value.toPrecision(7))}`;

/** The chance that a lab result would be outside the spec. No estimate is sure enough for 0%. */
export function offSpec({ off_spec: chance = null }) {
  if (chance === null) return null;
  return `${chance < 0.01 ? "<1%" : chance > 0.99 ? ">99%" : percent(chance)} off spec`;
}

export function interval({ lower, upper }, places) {
  return `${fixed(lower, places)} to ${fixed(upper, places)}`;
}

/** "one 70%, other 30%", from weights by name. */
export function mixText(weights) {
  const used = Object.entries(weights).filter(([, weight]) => weight >= 0.005);
  used.sort((one, other) => other[1] - one[1]);
  return used.map(([name, weight]) => `${name} ${percent(weight)}`).join(", ");
}

/** The unit that suits so many seconds, and its size. */
export const timeUnit = (length) => SPANS.find(([, size]) => length >= 2 * size) ?? ["s", 1];

export function duration(length) {
  const [unit, size] = timeUnit(length);
  const amount = length / size;
  return `${Number(amount.toFixed(amount < 10 && size > 1 ? 1 : 0))}\u00a0${unit}`;
}

/** "2026-03-01 08:00:00", from an ISO time or from seconds since 1970. */
export function stamp(time, zone) {
  const date = new Date(typeof time === "number" ? time * 1000 : time);
  const part = Object.fromEntries(
    clock(zone)
      .formatToParts(date)
      .map((p) => [p.type, p.value]),
  );
  return `${part.year}-${part.month}-${part.day} ${part.hour}:${part.minute}:${part.second}`;
}

/** The same with the zone's offset, which also names a moment of the hour that occurs twice. */
export function exactStamp(time, zone) {
  const local = stamp(time, zone);
  const minutes = Math.round((seconds(`${local.replace(" ", "T")}Z`) - time) / 60);
  const offset = iso(Math.abs(minutes) * 60).slice(11, 16);
  return `${local}${minutes < 0 ? "-" : "+"}${offset}`;
}

function clock(timeZone) {
  if (!clocks.has(timeZone)) {
    const fields = ["month", "day", "hour", "minute", "second"].map((name) => [name, "2-digit"]);
    const layout = { timeZone, hourCycle: "h23", year: "numeric", ...Object.fromEntries(fields) };
    clocks.set(timeZone, new Intl.DateTimeFormat("en-US", layout));
  }
  return clocks.get(timeZone);
}

/** Whether a stored time is the one that was typed, with an offset or in the plant's zone. */
export function isTyped(time, typed, zone) {
  const text = typed.replace(" ", "T");
  if (/(Z|[+-]\d\d:?\d\d)$/.test(text)) return seconds(text) === seconds(time);
  return seconds(`${text}Z`) === seconds(`${stamp(time, zone).replace(" ", "T")}Z`);
}
