// Shows what is wrong with a form beside the field that it concerns.

import { fill, h } from "../dom.js";
import { failure } from "./layout.js";

/** A problem that concerns none of the fields goes into `outcome`. */
export function complain(form, outcome, problem) {
  const control = problem.control ?? controlOf(form, problem.field);
  if (!control) return fill(outcome, failure(problem));
  const text = h("p", { class: "complaint", role: "alert" }, withoutPath(problem));
  (control.closest(".field, td") ?? outcome).append(text);
  control.closest("details")?.setAttribute("open", "");
  control.setAttribute("aria-invalid", "true");
  control.focus();
}

export function clearComplaints(form) {
  form.querySelectorAll(".complaint").forEach((text) => text.remove());
  form.querySelectorAll("[aria-invalid]").forEach((one) => one.removeAttribute("aria-invalid"));
}

/** The first field that breaks its own rules, as a problem. A pattern's `title` explains it. */
export function firstInvalid(form) {
  const blank = (one) => one.required && !one.value.trim();
  const control = [...form.elements].find(
    (one) => one.willValidate && (!one.validity.valid || blank(one)),
  );
  if (!control) return null;
  if (blank(control)) return { control, message: "This is needed." };
  const explained = control.validity.patternMismatch && control.title;
  return { control, message: explained || control.validationMessage };
}

/** The service names a field by its path. For "target.limits.0", "target.limits" will do. */
function controlOf(form, path) {
  if (!path) return null;
  const control = [...form.elements].find(
    (one) =>
      (one.dataset.field ?? one.name) === path && one.type !== "hidden" && !one.closest("[hidden]"),
  );
  return control ?? controlOf(form, path.split(".").slice(0, -1).join("."));
}

/** Beside its field, "lab_delay: it is too long; other: …" reads "It is too long." */
function withoutPath({ message, field }) {
  if (message.startsWith(`${field} is `)) return `This${message.slice(field.length)}`;
  if (!message.startsWith(`${field}: `)) return message;
  const [text] = message.slice(field.length + 2).split(/; [\w.[\]-]+: /);
  return text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}
