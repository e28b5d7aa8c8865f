// A list of tags in a settings form. Each is edited in a dialog, since there may be thousands.

import { Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { ask } from "../parts/dialogs.js";
import { checkField, suggestions, valuesOf } from "../parts/forms.js";
import { button, note, panel, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { mayChange } from "../session.js";
import { asTag, atItsPlace, isOfTag, textField } from "../parts/fields.js";
import { written } from "./review.js";
import { edited } from "./settings-form.js";

/**
 * A part of `settingsForm`, for the list `key`. `details(tag)` gives a dialog's `element` and its
 * `read(values)`. `renames` is the query that keeps a renamed tag's history.
 */
export function tagList(check, { title, noun, key, tags, details, renames, keeps, hint, known }) {
  // `stored` is the name under which it has history. A tag that is not edited stays as it came.
  const storedAs = (tag) => !tag.formula && !tag.sensor && asTag(tag).name;
  let rows = tags.map((tag) => ({ tag, stored: storedAs(tag), state: null }));
  const list = h("div", { class: "long" });
  const read = (some = rows) => ({ [key]: some.filter(isKept).map(({ tag }) => tag) });
  const query = (some = rows) => ({ [renames]: some.flatMap(renameOf) });

  function show(wanted) {
    rows = wanted;
    const columns = [
      ["Name", ({ tag, state }) => stacked(asTag(tag).name, state), "name"],
      ["Settings", ({ tag }) => summary(asTag(tag)), "wide"],
      mayChange() && ["", buttons, "buttons"],
    ];
    const describe = ({ state }) => ({ class: state && `edited ${state}` });
    fill(list, rows.length ? table(columns, rows, describe) : null);
  }

  function buttons(one) {
    const replace = (by) => () => show(rows.flatMap((other) => (other === one ? by : other)));
    if (one.state === "removed") return button("Restore", replace(one.before));
    const removed = one.state === "new" ? [] : { ...one, state: "removed", before: one };
    const removable = !keeps || one.state === "new";
    return [button("Edit", () => edit(one)), removable && button("Remove", replace(removed))];
  }

  function edit(one) {
    const tag = one ? asTag(one.tag) : {};
    const name = textField("Name", "name", tag.name, {
      required: true,
      list: known && `${key}-known`,
    });
    const sameTag = checkField("It is the same instrument: keep its history", "same", true);
    const own = details(tag);
    name.oninput = ({ target }) =>
      (sameTag.hidden = keeps || !one?.stored || target.value.trim() === one.stored);
    name.oninput({ target: name.querySelector("input") });
    const heading = one ? `Edit ${tag.name}` : `Add ${noun}`;
    const dialog = ask(heading, [name, sameTag, own.element], "OK", async (values) => {
      const edits = edited(opened, { name: values.name, ...own.read(values) });
      if (!Object.keys(edits).length) return;
      const after = {
        tag: compact({ ...tag, ...edits }),
        stored: values.same && one?.stored,
        state: !one || one.state === "new" ? "new" : "changed",
      };
      const wanted = one ? rows.map((other) => (other === one ? after : other)) : [...rows, after];
      await check(read(wanted), { [key]: query(wanted) }).catch((problem) =>
        raiseOwn(problem, wanted.filter(isKept).indexOf(after), values.name, dialog),
      );
      show(wanted);
    });
    const opened = { name: tag.name, ...own.read(valuesOf(dialog.querySelector("form"))) };
  }

  /** What concerns other settings may be mended by the next edit, and so waits for the review. */
  function raiseOwn(problem, index, name, dialog) {
    const path = `${key}.${index}`;
    const isOwn = `${problem.field}.`.startsWith(`${path}.`);
    if (problem.field === renames || /\btwice\b/.test(problem.message)) {
      throw new Problem(problem.message, problem.status, "name");
    }
    if (!isOwn && !isOfTag(problem, key, name)) return;
    const formula = dialog.querySelector(".formula");
    const rest = (text) =>
      text
        ?.replace(text.startsWith(path) ? path : `${key}.${name}`, "")
        .replace(/^[.:] ?/, "");
    throw (
      (formula && atItsPlace(problem, formula)) ??
      new Problem(rest(problem.message), problem.status, rest(problem.field))
    );
  }

  show(rows);
  const choices = h("div", { class: "slot" });
  known?.then((names) => choices.replaceWith(suggestions(`${key}-known`, names)));
  const add = mayChange() && button(`Add ${noun}…`, () => edit(null));
  return {
    element: panel(title, [list, hint && note(hint), choices], add),
    key,
    read: () => read(),
    query: () => query(),
  };
}

const isKept = ({ state }) => state !== "removed";

function renameOf(one) {
  const { name } = asTag(one.tag);
  return isKept(one) && one.stored && one.stored !== name ? JSON.stringify([one.stored, name]) : [];
}

const isSet = ([, value]) => [value].flat().some((one) => one !== null && one !== "");

/** Without what is empty. A tag that has only a name is that name. */
export function compact(tag) {
  const given = Object.entries(tag).filter(isSet);
  return given.length > 1 ? Object.fromEntries(given) : tag.name;
}

function summary({ name: _name, ...rest }) {
  if (Array.isArray(rest.channels)) rest.channels = rest.channels.length;
  const shown = Object.entries(rest).filter(isSet);
  return shown.map(([key, value]) =>
    h(
      "span",
      { class: "setting" },
      h("small", key.replace("_", " ")),
      value !== true && [" ", key === "formula" ? h("code", value) : written(value)],
    ),
  );
}
