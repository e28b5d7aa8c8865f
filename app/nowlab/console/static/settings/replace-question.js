// @ts-check
// Asks whether an import may replace what is stored, once the service has said that it would.

import { fill, h } from "../dom.js";
import { checkField } from "../parts/forms.js";
import { advice } from "../parts/layout.js";
import { inLabels } from "../setup/file-choice.js";

// The service's last advice names options, for which the page has boxes to tick.
const OPTIONS_ADVICE = / If (it is right|the file's times are the right ones), import it with .*$/;

export class ReplaceQuestion {
  element = h("div", { role: "group", "aria-label": "Stored history" });
  #changed;

  /** @param {() => void} [changed] runs when a box is ticked or unticked */
  constructor(changed = () => {}) {
    this.#changed = changed;
  }

  /**
   * The boxes stay as they are if it has been asked already.
   * @param {string} refusal
   */
  ask(refusal) {
    const { replace, keep_shifted: keep } = this.options;
    const shifted = keep || refusal.includes("keep_shifted");
    const why = refusal.replace(/^Nothing was stored\. /, "").replace(OPTIONS_ADVICE, "");
    const replacing = shifted
      ? "The file's times are right: move and replace the stored history"
      : `The file is right: ${why.includes("would replace") ? "replace what is stored" : "add it"}`;
    const boxes = h(
      "div",
      { onchange: this.#changed },
      checkField(replacing, "replace", replace, "This can be undone."),
      shifted && checkField("Both are real: keep the stored history", "keep_shifted", keep),
    );
    fill(this.element, advice([inLabels({ message: why }).message]), boxes);
  }

  /** An answer holds only for the file and the place that were asked about. */
  withdraw() {
    fill(this.element);
  }

  /** The query that its answer makes. */
  get options() {
    /** @type {HTMLInputElement[]} */
    const ticked = [...this.element.querySelectorAll("input:checked")];
    return Object.fromEntries(ticked.map(({ name }) => [name, true]));
  }
}
