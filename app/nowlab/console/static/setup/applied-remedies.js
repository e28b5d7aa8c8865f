// @ts-check
// The remedies that no field of New sensor holds: excluded periods, and a shift of the lab's times.

import { fill, h } from "../dom.js";
import { stamp } from "../format.js";
import { asTag } from "../parts/fields.js";
import { button } from "../parts/layout.js";
import { table } from "../parts/table.js";

/** @typedef {import("../screening/types.js").Period} Period */

const NAME_IN_FORMULA = /`[^`]*`|[\p{L}_][\p{L}\p{N}_]*/gu;

export class AppliedRemedies {
  element = h("div", { class: "limited", role: "group", "aria-label": "Applied remedies" });
  /** @type {Period[]} */
  #periods = [];
  /** @type {string | null} */
  shift = null;

  /** @param {string} zone */
  constructor(zone) {
    this.zone = zone;
  }

  /** @param {import("../screening/types.js").Remedy} remedy */
  add({ exclude = [], result_shift: shift }) {
    const every = [...this.#periods, ...exclude].map((one) => JSON.stringify(one));
    this.#periods = [...new Set(every)].map((one) => JSON.parse(one));
    this.shift = shift ?? this.shift;
    this.#draw();
  }

  clear() {
    [this.#periods, this.shift] = [[], null];
    this.#draw();
  }

  /**
   * Returns the periods that a sensor with these settings can take: it must read their tags.
   * @param {{
   *   inputs: unknown[], target: unknown, running: string | {tag: string} | null,
   *   throughput?: string, tank?: Record<string, string>,
   * }} settings
   */
  periodsFor({ inputs, target, running, throughput, tank }) {
    const tags = [...inputs, target].map(asTag);
    const others = [running, throughput, ...Object.values(tank ?? {})];
    const formulas = [...tags.map(({ formula }) => formula), ...others].filter(
      (one) => typeof one === "string",
    );
    const operands = formulas.join(" ").match(NAME_IN_FORMULA) ?? [];
    const names = [
      ...tags.map(({ name }) => name),
      ...operands.map((one) => one.replaceAll("`", "")),
    ];
    if (running && typeof running === "object") names.push(running.tag);
    const read = new Set(names.map((name) => name.toLowerCase()));
    return this.#periods.filter(({ tag }) => !tag || read.has(tag.toLowerCase()));
  }

  #draw() {
    /** @type {{text: string, undo: () => void}[]} */
    const rows = this.#periods.map((period) => ({
      text: `Exclude ${period.tag ?? "everything"} ${this.#when(period)}`,
      undo: () => this.#periods.splice(this.#periods.indexOf(period), 1),
    }));
    const unshift = () => {
      this.shift = null;
    };
    if (this.shift)
      rows.unshift({ text: `Add ${this.shift} to the results' times`, undo: unshift });
    /** @param {{undo: () => unknown}} row */
    const remove = ({ undo }) =>
      button("Undo", () => {
        undo();
        this.#draw();
        this.element.dispatchEvent(new Event("input", { bubbles: true }));
      });
    const text = (/** @type {{text: string}} */ row) => row.text;
    const columns = [
      ["From screening", text, "wide"],
      ["", remove, "buttons"],
    ];
    fill(this.element, rows.length > 0 && table(columns, rows));
  }

  /** @param {Period} period */
  #when({ start, end }) {
    const [from, to] = [start, end].map((time) => stamp(time, this.zone));
    return from === to ? `at ${from}` : `from ${from} to ${to}`;
  }
}
