// The table of every page.

import { h } from "../dom.js";

const FITS_A_PHONE = 3; // columns

/**
 * Each column is [title, cell(row), class]; one that is false is left out.
 * `describe(row)` gives a row's attributes. On a phone, the rows of a wide table become cards.
 */
export function table(columns, rows, describe = () => ({})) {
  const shown = columns.filter(Boolean);
  const head = shown.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const cells = (row) =>
    shown.map(([title, cell, kind]) =>
      h("td", { class: kind, "data-title": title || null }, cell(row)),
    );
  return h(
    "div",
    { class: "scroll" },
    h(
      "table",
      { class: shown.length > FITS_A_PHONE && "cards" },
      h("thead", h("tr", head)),
      h(
        "tbody",
        rows.map((row) => h("tr", describe(row), cells(row))),
      ),
    ),
  );
}
