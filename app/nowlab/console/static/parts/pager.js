// A list that stays current and is read a page at a time, newest first.

import { h, patch } from "../dom.js";
import { poll } from "../poll.js";
import { button, failure } from "./layout.js";

/**
 * `load(cursor, request)` gives `{rows, next}`: a page, and the cursor of the older one, if any.
 * The first page's cursor is undefined. `show(rows)` gives what stands for a page.
 */
export function pagedList(signal, { every, load, show }) {
  const [list, pager] = [h("div"), h("div", { class: "group" })];
  let cursors = []; // of the pages that were turned to
  const refresh = poll(signal, {
    every,
    load: (request) => load(cursors.at(-1), request),
    show({ rows, next = null }) {
      const shown = cursors;
      patch(list, show(rows));
      patch(pager, [
        button("Newer", () => turn(shown.slice(0, -1)), { disabled: !shown.length }),
        button("Older", () => turn([...shown, next]), { disabled: next === null }),
      ]);
    },
    fail: (problem) => patch(list, failure(problem)),
  });

  function turn(wanted) {
    cursors = wanted;
    refresh();
  }

  return { list, pager, refresh, restart: () => turn([]) };
}

/** A page of a list that is all at hand, for `load`. */
export function pageOf(rows, size, start = 0) {
  const end = start + size;
  return { rows: rows.slice(start, end), next: end < rows.length ? end : null };
}
