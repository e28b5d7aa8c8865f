// @ts-check
// Lays what one person edited over what others have stored meanwhile, value by value.

import { Problem } from "../api.js";

/** @typedef {any} Json */
/** @typedef {(base: Json, mine: Json, theirs: Json, path: string[]) => void} OnClash */

// Their two ends are two values. Any other list of plain values is one.
const PAIR = /(^|\.)(gain|limits)$|^target\.spec(\.|$)/;
const NAMED = /^(inputs|analysers|tags)$/;

/** @type {(one: Json, other: Json) => boolean} */
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/**
 * The settings `opened`, with what differs between two readings of their form.
 * @param {Json} opened
 * @param {Json} untouched
 * @param {Json} filled
 */
export const withEdits = (opened, untouched, filled) =>
  merged(untouched, filled, opened, [], () => {});

/**
 * The settings `present`, with the changes that lead from `opened` to `wanted`. It throws if
 * someone else has changed one of the same values.
 * @param {Json} present
 * @param {Json} opened
 * @param {Json} wanted
 * @param {string} remedy
 */
export function rebased(present, opened, wanted, remedy) {
  /** @type {string[]} */
  const clashes = [];
  const result = merged(opened, wanted, present, [], (base, mine, theirs, path) => {
    if (!(alike(base, theirs) || alike(mine, theirs))) clashes.push(path.join("."));
  });
  if (!clashes.length) return result;
  const which = [...new Set(clashes)].join(", ");
  throw new Problem(`Someone else has changed ${which} since you opened this. ${remedy}`);
}

/** @type {(base: Json, mine: Json, theirs: Json, path: string[], onClash: OnClash) => Json} */
function merged(base, mine, theirs, path, onClash) {
  if (same(base, mine)) return theirs;
  if (same(base, theirs)) return mine;
  const sides = [base, mine, theirs];
  /** @type {(parts: Json[], key: string) => Json} */
  const part = ([one, two, three], key) => merged(one, two, three, [...path, key], onClash);
  const place = path.join(".");

  if (PAIR.test(place) && sides.every((one) => Array.isArray(one ?? []))) {
    const ends = [0, 1].map((end) => {
      const [one, two, three] = sides.map((pair) => pair?.[end] ?? null);
      return merged(one, two, three, path, onClash);
    });
    return ends.every((end) => end === null) && !place.startsWith("target.spec.")
      ? undefined
      : ends;
  }
  const isList = NAMED.test(place);
  const isTag = place === "target" || (path.length === 2 && NAMED.test(path[0]));
  const maps = sides.map((one) => (isList ? byName(one) : entriesOf(one, isTag)));
  // What one side has removed cannot take the other's edit.
  if (!maps[1] || !maps[2] || (!maps[0] && base != null)) {
    onClash(base, mine, theirs, path);
    return mine;
  }
  const keys = new Set([maps[1], maps[2]].flatMap((map) => [...map.keys()]));
  for (const key of maps[0]?.keys() ?? []) keys.add(key);
  const entries = [...keys]
    .map((key) => [
      key,
      part(
        maps.map((map) => map?.get(key)),
        key,
      ),
    ])
    .filter(([, value]) => value !== undefined);
  return isList ? entries.map(([, tag]) => tag) : Object.fromEntries(entries);
}

/** @type {(tags: Json[]) => Map<string, Json>} */
const byName = (tags) => new Map((tags ?? []).map((tag) => [tag.name ?? tag, tag]));

/** @type {(value: Json, isTag: boolean) => Map<string, Json> | null} */
function entriesOf(value, isTag) {
  if (isTag && typeof value === "string") return new Map([["name", value]]);
  return value?.constructor === Object ? new Map(Object.entries(value)) : null;
}

/**
 * The service spells out some settings that are off, and leaves out others.
 * @type {(one: Json, other: Json) => boolean}
 */
const alike = (one, other) =>
  same(one, other) || [one, other].every((value) => !value && value !== 0);
