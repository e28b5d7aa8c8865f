// How far an estimate can be trusted now. Each state has a shape and a word, not only a colour.

import { h } from "../dom.js";
import {
  decimalsOf,
  duration,
  fixed,
  interval,
  labValue,
  NONE,
  offSpec,
  percent,
  plural,
  seconds,
  withUnit,
} from "../format.js";
import { quiet, stacked } from "./layout.js";

const SIGNS = { good: "●", uncertain: "▲", bad: "■", off: "○" };
const WORDS = { good: "Good", uncertain: "Uncertain", bad: "Bad" };
const LIKELY = 0.5; // from here on, the estimate itself is outside the spec
const NO_SPEC = "No spec for this grade";

export function badge(level, word = WORDS[level]) {
  return h(
    "span",
    { class: `badge ${level}` },
    h("span", { "aria-hidden": "true" }, SIGNS[level]),
    word,
  );
}

/** `trusted` is false when the number must not be taken for the plant's present value. */
export function conditionOf(glance, now, lost) {
  const condition = ofEstimate(glance, now, lost);
  if (lost || !glance.clock_ahead) return condition;
  const clock = `A sample is stamped ${duration(glance.clock_ahead)} ahead, and is left out. Check the sender's clock and time zone.`;
  return { ...condition, why: [...condition.why, clock], ahead: true };
}

export const conditionBadges = ({ level, word, ahead }) => [
  badge(level, word),
  ahead && [" ", badge("uncertain", "Clock ahead")],
];

/** One glance for each batch that runs, in an order that stays. Other sensors have only one. */
export function glancesOf(glance) {
  const all = [glance, ...glance.other_batches.map((other) => ({ ...glance, ...other }))];
  const batch = (one) => one.estimate.batch;
  return all.sort((one, other) => batch(one).localeCompare(batch(other), "en", { numeric: true }));
}

export const batchText = ({ estimate }) => (estimate?.batch ? `Batch ${estimate.batch}` : null);

function ofEstimate(glance, now, lost) {
  const { estimate, freshness } = glance;
  const since = (time) => duration(Math.max(seconds(now) - seconds(time), 0));
  const untrusted = (level, word, ...why) => ({ level, word, why, trusted: false });
  if (lost) return untrusted("off", "No contact");
  if (!estimate)
    return untrusted("off", "Waiting", glance.model_note ?? "No estimate has been asked for yet.");
  const why = complaints(estimate.reasons);
  if (freshness === "stale") {
    return untrusted("bad", "Stale", `No new estimate for ${since(estimate.served_at)}.`);
  }
  if (estimate.status === "bad") return untrusted("bad", "Bad", ...why);
  if (freshness === "finished") {
    const ended = [
      `The batch's last sample was ${since(estimate.time)} ago.`,
      glance.lab?.batch !== estimate.batch &&
        "The lab has not confirmed its end: if it still runs, check the gateway.",
    ].filter(Boolean);
    const level = estimate.status === "good" ? "off" : estimate.status;
    return { level, word: "Finished", why: [ended.join(" "), ...why], trusted: true, past: true };
  }
  if (freshness === "delayed") {
    return untrusted(
      "uncertain",
      "Delayed",
      `This is for a sample ${since(estimate.time)} old.`,
      ...why,
    );
  }
  if (isFault(estimate.fault) && estimate.value === null) {
    return { level: "uncertain", word: "Fault", why, trusted: true };
  }
  return { level: estimate.status, word: WORDS[estimate.status], why, trusted: true };
}

/** Gravest first. Among equals a diagnosed fault leads, since it often explains the rest. */
export function complaints(reasons) {
  const weight = ({ severity, code }) => 2 * (severity === "bad") + (code === "fault");
  const grave = reasons.filter((one) => one.severity !== "good");
  return grave.sort((one, other) => weight(other) - weight(one)).map((one) => one.message);
}

/** From the usual interval, so that digits do not come and go from one estimate to the next. */
function placesOf({ estimate, usual_width: width }) {
  return decimalsOf({ value: estimate.value, lower: 0, upper: width });
}

export const isFault = (name) => Boolean(name) && name !== "normal";

export function estimateText(glance, { trusted, past }) {
  const { estimate, unit } = glance;
  const kind = !trusted ? "value untrusted" : past ? "value quiet" : "value";
  if (glance.diagnoses_only && estimate) return h("span", { class: kind }, estimate.fault);
  if ((estimate?.value ?? null) === null) return h("span", { class: "value quiet" }, NONE);
  const digits = h("span", { class: kind }, fixed(estimate.value, placesOf(glance)));
  return [digits, unit && h("span", { class: "unit" }, `\u00a0${unit}`)];
}

export function intervalText(glance, { trusted }) {
  const { estimate, unit, coverage } = glance;
  if ((estimate?.value ?? null) === null) return null;
  const chance = trusted && offSpec(estimate);
  return [
    `${percent(coverage)}: ${withUnit(interval(estimate, placesOf(glance)), unit)}`,
    chance && h("div", estimate.off_spec >= LIKELY ? badge("uncertain", chance) : chance),
    trusted && estimate.reasons.some(({ code }) => code === "no_spec") && h("div", NO_SPEC),
  ];
}

export function lastLabText({ lab, unit }, now) {
  if (!lab) return quiet("None yet");
  const value = [
    withUnit(labValue(lab), unit),
    lab.suspect && [" ", badge("uncertain", "Suspect")],
  ];
  const age = duration(Math.max(seconds(now) - seconds(lab.time), 0));
  const earlier =
    !lab.suspect &&
    lab.recent_suspects > 0 &&
    badge("uncertain", `${lab.recent_suspects} earlier suspect`);
  return [
    stacked(value, [lab.batch && `batch ${lab.batch}, `, `drawn ${age} ago`]),
    earlier && h("div", { class: "below" }, earlier),
  ];
}

/** What a live error rests on, and what it leaves out. */
export const scoredOn = ({ results, suspects }) =>
  plural(results, "result") + (suspects ? `, without ${suspects} suspect` : "");

/** Does the sensor do better than the best use of the lab alone? */
export function scoreText({ score }) {
  if (!score?.margin) return quiet("Too few live results");
  const { saved, worth, rival } = score.margin;
  const much = saved > -10 ? `${percent(-saved)} more error` : "Far more error";
  const words = saved < 0 ? much : `${percent(saved)} less error`;
  const basis = `than the ${rival}, over ${scoredOn(score)}`;
  if (worth === "yes") return stacked(words, basis);
  const answer = worth === "no" ? badge("uncertain", "No better") : "Too early to tell";
  return stacked(answer, `${words} ${basis}`);
}
