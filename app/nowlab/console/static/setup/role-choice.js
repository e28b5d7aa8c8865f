// @ts-check
// Says what the reader took each column of a file for, and offers another role for each.

import { fill, h } from "../dom.js";
import { field, select } from "../parts/forms.js";
import { note } from "../parts/layout.js";

const ROLES = [
  ["value", "Value"],
  ["unused", "Unused"],
  ["time", "Time or date"],
  ["year", "Year"],
  ["month", "Month"],
  ["day", "Day"],
  ["hour", "Hour"],
  ["minute", "Minute"],
  ["second", "Second"],
  ["millisecond", "Millisecond"],
  ["elapsed", "Elapsed time"],
  ["start", "Start of a composite"],
  ["end", "End of a composite"],
  ["arrived", "Arrival of a result"],
  ["tag", "Tag name"],
  ["unit", "Unit"],
  ["quality", "Quality"],
  ["qualifier", "Qualifier: < or >"],
  ["series", "Series: a tag for each value"],
  ["batch", "Batch"],
  ["id", "Sample id"],
  ["source", "Lab or analyser"],
];
const LISTED = 12; // columns of one role, in the sentence

export class RoleChoice {
  #sentence = h("div");
  #choices = h("div", { class: "fields" });
  #details = h("details", h("summary", "Change a column's role"), this.#choices);
  element = h("div", { hidden: true }, this.#sentence, this.#details);
  /** @type {Record<string, string>} */
  #roles = {};
  #option;

  /** @param {HTMLInputElement} option the field of the `roles` option, which the choices edit */
  constructor(option) {
    this.#option = option;
    this.#details.addEventListener("toggle", () => this.#offer());
  }

  /** @param {Record<string, string>} roles by column */
  show(roles = {}) {
    this.#roles = roles;
    this.element.hidden = Object.keys(roles).length === 0;
    fill(this.#sentence, note(inWords(roles)));
    this.#offer();
  }

  /** The choices are made only when they show, since a spectrum has thousands of columns. */
  #offer() {
    const shown = this.#details.hasAttribute("open") ? Object.entries(this.#roles) : [];
    const focused = document.activeElement?.getAttribute("data-column");
    const controls = shown.map(([column, role]) => this.#choice(column, role));
    fill(
      this.#choices,
      controls.map((one) => field(one.dataset.column, one)),
    );
    controls.find((one) => one.dataset.column === focused)?.focus();
  }

  /**
   * @param {string} column
   * @param {string} role such as "quality", or "quality of TI101"
   */
  #choice(column, role) {
    const own = ROLES.some(([one]) => one === role) ? [] : [[role, role]];
    const more = { "data-column": column, "aria-label": `Role of ${column}` };
    const control = select(null, [...own, ...ROLES, ["", "Detect again"]], more);
    control.value = role;
    control.onchange = () => {
      const others = this.#option.value
        .split(";")
        .filter((term) => term.trim() && term.slice(0, term.lastIndexOf("=")).trim() !== column);
      const chosen = control.value ? [`${column}=${control.value}`] : [];
      this.#option.value = [...others, ...chosen].join(";");
      this.#option.dispatchEvent(new Event("change", { bubbles: true }));
    };
    return control;
  }
}

/** @param {Record<string, string>} roles */
function inWords(roles) {
  const parts = [...new Set(Object.values(roles))].map((role) => {
    const columns = Object.keys(roles).filter((column) => roles[column] === role);
    const more = columns.length > LISTED ? ` and ${columns.length - LISTED} more` : "";
    return `${columns.slice(0, LISTED).join(", ")}${more} (${role})`;
  });
  return `Columns: ${parts.join("; ")}.`;
}
