// Dialogs that tell something, or ask before acting.

import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { guard, mayLeave } from "../unsaved.js";
import { field, form, input } from "./forms.js";
import { button } from "./layout.js";

/** Show something that needs no answer. */
export function tell(title, content) {
  const dialog = open(title, (close) => [
    content,
    h("div", { class: "actions" }, button("Close", close)),
  ]);
  dialog.classList.add("wide");
}

/** What a dialog's `submit` returns when it has asked a further question. */
export const STAY = Symbol("stay open");

/** Ask before acting. The dialog stays open if `submit` fails. */
export function ask(title, content, action, submit) {
  const send = async (values) => void ((await submit(values)) === STAY || dialog.close());
  const dialog = open(title, (close) => form(content, action, send, button("Cancel", close)));
  const entry = dialog.querySelector("form");
  entry.addEventListener("input", () => guard(entry, () => dialog.open), { once: true });
  dialog.oncancel = () => mayLeave(dialog); // Escape
  // With nothing to fill in, a stray Enter must not be taken for a yes.
  if (!dialog.querySelector("input, select, textarea")) dialog.querySelector("[type=button]").focus();
  return dialog;
}

/** As `ask`, for a move that the service may refuse until it is forced. It then asks again. */
export function askToForce(title, content, action, submit) {
  const askAgain = (problem) => {
    if (problem.field !== "force") throw problem;
    const why = problem.message.replace(/ Use force to go ahead\.$/, "");
    ask(`${action} anyway?`, h("p", why), `${action} anyway`, () => submit({ force: true }));
  };
  return ask(title, content, action, () => submit({}).catch(askAgain));
}

/** As `ask`, for what cannot be undone. The user must type `name`. */
export function askToDestroy(title, content, action, name, submit) {
  const typed = field(`Type ${name} to confirm`, input("confirmed", { required: true }));
  const dialog = ask(title, [content, typed], action, async ({ confirmed, ...values }) => {
    if (confirmed !== name.trim()) throw new Problem("That is not the name.", 0, "confirmed");
    await submit(values);
  });
  dialog.querySelector(".primary").classList.add("danger");
  return dialog;
}

function open(title, body) {
  const dialog = h("dialog", { "aria-label": title });
  const close = () => dialog.close();
  fill(dialog, h("h2", title), body(close));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
