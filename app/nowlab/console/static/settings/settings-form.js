// A form that changes a sensor's or an asset's settings, and only those that were edited in it.

import { Problem, get } from "../api.js";
import { h } from "../dom.js";
import { form, valuesOf } from "../parts/forms.js";
import { button, note } from "../parts/layout.js";
import { reopen } from "../routes.js";
import { isAdmin, mayChange } from "../session.js";
import { guard } from "../unsaved.js";
import { rebased, same, withEdits } from "./merging.js";
import { dryRun, review } from "./review.js";

const REMEDY = "Press Discard to see that, and then make your change again.";

/** The entries of `after` that differ from those of `before`. */
export function edited(before, after) {
  return Object.fromEntries(Object.entries(after).filter(([key, one]) => !same(one, before[key])));
}

/** Several parts may give values for one name. */
function joined(queries) {
  const all = {};
  for (const [name, values] of queries.flatMap(Object.entries)) {
    all[name] = [all[name] ?? [], values].flat();
  }
  return all;
}

/**
 * `opened` is what GET `path` answered. `build(check)` gives the form's parts, each with an
 * `element`, with `read(values)` for its settings, and maybe with `query(values)` for the request
 * and `claim(problem)`, which rewords a problem that is the part's own.
 * `check(settings, queries)` throws what the service has against the form, if it had those settings,
 * and those queries for the parts with these `key`s.
 */
export function settingsForm(path, opened, build) {
  const parts = build(check);
  const read = (values) => Object.assign({}, ...parts.map((part) => part.read(values)));
  const queryOf = (values, instead = {}) =>
    joined(parts.map((part) => instead[part.key] ?? part.query?.(values) ?? {}));
  const elements = parts.map((part) => part.element);
  const fields = h("fieldset", { class: "stack", disabled: !mayChange() }, elements);
  const needed = isAdmin() ? "a key for all the sensors on its asset" : "an admin's key";
  if (!mayChange()) return [fields, note(`Changing them takes ${needed}.`)];

  const element = form(fields, "Review changes…", submit, button("Discard", leave));
  element.classList.add("settings");
  element.querySelector(".actions").append(element.querySelector(".outcome")); // to stay in view
  const untouched = read(valuesOf(element));
  const wanted = (values) => withEdits(opened, untouched, read(values));
  const release = guard(element, () => !same(untouched, read(valuesOf(element))));

  function leave() {
    release();
    reopen();
  }

  async function check(settings, queries) {
    const values = valuesOf(element);
    const body = { ...wanted(values), ...settings };
    return dryRun(path, { body, query: queryOf(values, queries) }).catch(raise);
  }

  async function submit(values) {
    const mine = wanted(values);
    const present = await get(path);
    const body = rebased(present, opened, mine, REMEDY);
    const request = { body, query: queryOf(values), basedOn: present.etag ?? present.digest };
    return review(path, request, leave).catch(raise);
  }

  /** A problem's `field` also says which form a setting has, as in "target.object.limits". */
  function raise({ message, status, field }) {
    const problem = new Problem(message, status, field?.replace(/\.(object|range|grades)\b/g, ""));
    throw parts.map((part) => part.claim?.(problem)).find(Boolean) ?? problem;
  }

  return element;
}
