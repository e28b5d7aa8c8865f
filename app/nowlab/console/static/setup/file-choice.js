// One file's chooser, with the options for reading that file alone.

import { fill, h } from "../dom.js";
import { plural, stamp } from "../format.js";
import { field, input, select } from "../parts/forms.js";
import { button, note } from "../parts/layout.js";
import { RoleChoice } from "./role-choice.js";

const DETECT = ["", "Detect"];
const OPTIONS = {
  roles: ["Roles of columns", "Flag=quality;Lot=batch"],
  time_column: ["Time column"],
  date_order: [
    "Date order",
    [DETECT, ["dmy", "Day, month, year"], ["mdy", "Month, day, year"], ["ymd", "Year, month, day"]],
  ],
  decimal: ["Decimal mark", [DETECT, ["point", "Point: 1.5"], ["comma", "Comma: 1,5"]]],
  encoding: ["Text encoding", "cp1251"],
  sheet: ["Worksheet", "March, or * for all"],
  period: ["Time between rows", "1min"],
  first_time: ["Time of first row", "2026-03-01 08:00"],
  batch_column: ["Batch column"],
  end_column: ["End of a composite sample", "Sampled to, or none"],
  source_column: ["Column of lab or analyser", "Source"],
  result_source: ["All results are from", "AI101, or lab"],
  good_quality: ["Good quality codes", "192"],
  missing_values: ["Numbers that mean no value", "-9999"],
  where: ["Only rows where", "Line=1"],
  split_by: ["Separate tags by column", "Line, or none"],
  duplicates: [
    "Of two readings at one time",
    [["", "Ask"], ["first", "Keep the first"], ["last", "Keep the last"]],
  ],
};

export class FileChoice {
  /** A copy, so that what goes live is what was tested, even if the file is saved again. */
  file = null;

  #prefix;
  #chooser;
  #remove;
  #roles;
  #outline = h("div");
  #questions = h("div", { class: "fields question" });
  #options = h("div", { class: "fields" });
  #details = h("details", { hidden: true }, h("summary", "Reading options"), this.#options);

  /** Each option's control is named `prefix` and its name. `changed()` runs on every change. */
  constructor(label, name, changed, { prefix = "", more = {} } = {}) {
    this.#prefix = prefix;
    this.#chooser = input(name, { type: "file", onchange: () => this.#take().then(changed) });
    this.#remove = button("Remove", () => this.#clear().then(changed), { hidden: true });
    const options = Object.entries({ ...more, ...OPTIONS });
    fill(this.#options, options.map(([option, look]) => optionField(prefix + option, look)));
    this.#roles = new RoleChoice(this.#options.querySelector(`[name="${prefix}roles"]`));
    this.#options.onchange = this.#questions.onchange = changed;
    this.element = h(
      "div",
      { class: "file-choice", role: "group", "aria-label": label },
      h("div", { class: "chooser" }, field(label, this.#chooser), this.#remove),
      this.#outline,
      this.#roles.element,
      this.#questions,
      this.#details,
    );
  }

  /** Every option, with null for those left to the reader. */
  get options() {
    const entry = ({ name, value }) => [name.slice(this.#prefix.length), value.trim() || null];
    return Object.fromEntries(this.#controls().map(entry));
  }

  /** Say what the reader made of the file, or nothing. */
  show(outline, zone) {
    fill(this.#outline, outline && understood(this.file.name, outline, zone));
    if (outline) this.showRoles(outline.roles);
  }

  /** They stay when a later reading is refused, so that a wrong choice can be taken back. */
  showRoles(roles) {
    this.#roles.show(roles);
  }

  /** Bring the field that answers the reader's question out from among the options, if it is here. */
  raise(name) {
    const control = this.#controls().find((one) => one.name === name);
    if (control && this.#options.contains(control)) this.#questions.append(control.closest(".field"));
    control?.focus();
  }

  #controls() {
    return [...this.element.querySelectorAll(".fields [name]")];
  }

  #clear() {
    this.#chooser.value = "";
    return this.#take();
  }

  async #take() {
    const [chosen] = this.#chooser.files;
    if (chosen?.name !== this.file?.name) {
      // Answers about one file could silently misread the next.
      this.#controls().forEach((control) => (control.value = ""));
      this.#options.append(...this.#questions.children);
      this.#roles.show();
    }
    const content = chosen && (await new Response(chosen.stream()).blob().catch(() => null));
    if (chosen !== this.#chooser.files[0]) return;
    this.file = chosen ? (content ? new File([content], chosen.name) : chosen) : null;
    this.#remove.hidden = this.#details.hidden = !chosen;
    // With the copy in the chooser, choosing the same file again counts as a change.
    const list = new DataTransfer();
    if (this.file) list.items.add(this.file);
    this.#chooser.files = list.files;
  }
}

/** The reader's question, with the options called what the page calls them. */
export function inLabels({ message }) {
  const named = /(?<!['\w])(?:[a-z]+_[a-z]+|(?<=\b[Ss]et )[a-z]+|dmy|mdy|ymd)(?!['\w])/g;
  const labels = new Map([
    ...Object.entries(OPTIONS).map(([name, [label]]) => [name, label]),
    ...OPTIONS.date_order[1],
    ["timezone", "Time zone"],
  ]);
  const label = (name) => (labels.has(name) ? `"${labels.get(name)}"` : name);
  return { message: message.replace(named, label) };
}

function optionField(name, [label, choices]) {
  const example = choices && `such as ${choices}`;
  return field(
    label,
    Array.isArray(choices) ? select(name, choices) : input(name, { placeholder: example }),
  );
}

function understood(name, outline, zone) {
  const { rows, columns, first_time: first, last_time: last, zone_question: asked } = outline;
  const span = first ? `, from ${stamp(first, zone)} to ${stamp(last, zone)}` : "";
  return [
    h(
      "p",
      h("strong", name),
      `: ${plural(rows, "row")} and ${plural(columns.length, "column")} of numbers${span}.`,
    ),
    note(outline.understood.filter((sentence) => sentence !== asked).join(" ")),
  ];
}
