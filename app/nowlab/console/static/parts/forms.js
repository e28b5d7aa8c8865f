// Fields, and forms that show what the service answered.

import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { clearComplaints, complain, firstInvalid } from "./complaints.js";

const TIME_PATTERN = "\\s*\\d{4}-\\d\\d-\\d\\d[ T]\\d\\d:\\d\\d.*"; // a date alone would mean midnight
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?$/i;
const DURATION = /^(0|(\d+(\.\d+)?\s*(d|h|min|ms|m|s)\s*)+)$/; // a bare 4 would mean seconds
const TIME_UNITS = [
  ["", "unit…"],
  ["s", "seconds"],
  ["min", "minutes"],
  ["h", "hours"],
  ["d", "days"],
];

/** The rules of a name that stands in addresses. */
export const NAME = {
  maxlength: 100,
  pattern: "(?!\\.+$)[^\\/\\\\]+",
  title: "A name has no slashes.",
};

export function field(label, control, hint = null) {
  return h(
    "div",
    { class: "field" },
    h("label", h("span", label), control),
    hint && h("small", hint),
  );
}

export function input(name, more = {}) {
  return h("input", { name, autocomplete: "off", spellcheck: "false", ...more });
}

/** Among the form's values, it is "on" if ticked and else absent. */
export function checkField(label, name, checked = false, hint = null) {
  const box = input(name, { type: "checkbox", checked });
  const text = h("label", box, h("span", label));
  return h("div", { class: "field check" }, text, hint && h("small", hint));
}

/** An amount and its unit, which is never assumed. The form's value is "4h", "0s" or empty. */
export function durationField(label, name, { value = null, required = false, hint = null } = {}) {
  const [, given = value, givenUnit = ""] = /^([\d.]+)(s|min|h|d)$/.exec(value ?? "") ?? [];
  const amount = input(null, { value: given, required, size: 7, "data-field": name });
  const unit = select(null, TIME_UNITS, { "aria-label": `${label}, measured in` });
  const whole = input(name, { type: "hidden" });
  unit.value = givenUnit;
  amount.oninput = unit.oninput = () => {
    const text = amount.value.trim();
    unit.disabled = /[a-z]/i.test(text); // the unit was typed, as in "1h 30min"
    whole.value = text && !unit.disabled ? text + (unit.value || (text === "0" ? "s" : "")) : text;
    const sound = !text || DURATION.test(whole.value);
    amount.setCustomValidity(sound ? "" : "This needs a number and a unit, such as 4 hours.");
  };
  amount.oninput();
  const both = h("div", { class: "measure" }, h("label", h("span", label), amount), unit, whole);
  return h("div", { class: "field" }, both, hint && h("small", hint));
}

/** Text, not a date picker: the picker follows the browser's language and cannot take an offset. */
export function timeInput(name, value = null) {
  const layout = "YYYY-MM-DD hh:mm";
  return input(name, {
    value,
    required: true,
    pattern: TIME_PATTERN,
    placeholder: layout,
    title: `Write the time as ${layout}.`,
  });
}

/** Each choice is a value, or [value, text]. */
export function select(name, choices, more = {}) {
  const options = choices.map((one) => (Array.isArray(one) ? option(...one) : option(one, one)));
  return h("select", { name, ...more }, options);
}

/** What an input whose `list` is this id offers while one types. */
export const suggestions = (id, values) => h("datalist", { id }, values.map((one) => option(one)));

const option = (value, text = null) => h("option", { value }, text);

export function valuesOf(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text.trim?.()]));
}

/** The number in the field `name`, or null if it is empty. A refusal calls the field `title`. */
export function numberIn(values, name, title) {
  const text = values[name]?.replace("−", "-");
  if (!text) return null;
  if (NUMBER.test(text)) return Number(text);
  throw new Problem(`${title} must be a number, such as -1.5.`, 0, name);
}

/** The same for a duration, which stays text. */
export function durationIn(values, name, title) {
  if (!values[name] || DURATION.test(values[name])) return values[name] || null;
  throw new Problem(`${title} needs a number and a unit, such as 90s, 30min or 4h.`, 0, name);
}

/** `submit(values, form)` may return a sentence to show. What it throws is shown by `complain`. */
export function form(fields, action, submit, otherButtons = null) {
  const outcome = h("div", { class: "outcome", role: "status" });
  const send = h("button", { class: "primary" }, action);
  const actions = h("div", { class: "actions" }, send, otherButtons);
  const element = h("form", { novalidate: true }, fields, actions, outcome);
  element.addEventListener("input", () => clearComplaints(element));
  element.onsubmit = async (event) => {
    event.preventDefault();
    clearComplaints(element);
    fill(outcome);
    const invalid = firstInvalid(element);
    if (invalid) return complain(element, outcome, invalid);
    send.disabled = true;
    element.setAttribute("aria-busy", "true");
    try {
      fill(outcome, await submit(valuesOf(element), element));
    } catch (problem) {
      complain(element, outcome, problem);
    } finally {
      send.disabled = false;
      element.removeAttribute("aria-busy");
    }
  };
  return element;
}

/** The same on one line. */
export const inlineForm = (...parts) => Object.assign(form(...parts), { className: "inline" });
