// Stretches of time that operators have called a fault, or normal. The classifier learns from them.

import { Problem, get, post, sensorPath } from "../api.js";
import { h } from "../dom.js";
import { duration, exactStamp, isTyped, ofBatch, plural, seconds, stamp } from "../format.js";
import { mayLabel } from "../session.js";
import { badge } from "./condition.js";
import { ask } from "./dialogs.js";
import { field, input, suggestions, timeInput } from "./forms.js";
import { button, empty, note, panel, stacked } from "./layout.js";
import { pagedList, pageOf } from "./pager.js";
import { table } from "./table.js";

const PAGE = 15;
const EVERY_MARK = 100_000;

export class FaultLabels {
  #marks = [];

  constructor(signal, sensor, changed) {
    const { list, pager, refresh } = pagedList(signal, {
      every: 10_000,
      load: async (start, request) => {
        await this.#read(sensor, request);
        return pageOf([...this.#marks].reverse(), PAGE, start);
      },
      show: (marks) => this.#show(marks),
    });
    Object.assign(this, { sensor, changed, refresh });
    const add = mayLabel() && button("Label a range", () => this.mark());
    this.element = panel("Fault labels", list, [pager, add]);
  }

  async #read({ name }, request) {
    this.#marks = (await get(sensorPath(name, "/faults"), { limit: EVERY_MARK }, request)).faults;
  }

  /** Ask what happened between two times, given in seconds. */
  mark(start = null, end = null) {
    const text = (time) => time && exactStamp(time, this.sensor.timezone);
    const fields = this.#fields({ time: text(start), end: text(end) });
    return ask("Label a range", fields, "Save label", (values) => this.#enter(values));
  }

  #fields(given) {
    const classes = new Set(["normal", ...this.#marks.map((mark) => mark.fault)]);
    return [
      field(
        "Fault",
        input("fault", { value: given.fault, required: true, list: "classes" }),
        'A name of your choice, or "normal" for healthy running.',
      ),
      suggestions("classes", [...classes]),
      field("From", timeInput("time", given.time)),
      field("To", timeInput("end", given.end)),
      field("Note", input("note", { value: given.note, placeholder: "optional" })),
      note(
        "Lab results drawn during a fault are left out of the estimate's model, unless confirmed.",
      ),
    ];
  }

  async #enter(label) {
    const receipt = await this.#send({ ...label, revision: 0 }).catch((problem) => {
      if (problem.field !== "revision") throw problem;
    });
    if (receipt && !receipt.detail) return;
    await this.#read(this.sensor);
    const { timezone } = this.sensor;
    const isRange = (one) =>
      isTyped(one.time, label.time, timezone) && isTyped(one.end, label.end, timezone);
    const earlier = this.#marks.find((one) => (receipt ? one.id === receipt.id : isRange(one)));
    if (!earlier)
      throw new Problem("Nothing was stored. This label was entered before, and moved.");
    this.#askToReplace(earlier, label);
  }

  #askToReplace(earlier, { fault, note: remark }) {
    const { id, retracted } = earlier;
    const verb = retracted ? "Restore" : "Replace";
    const content = [
      h(
        "p",
        `Nothing was stored yet. This range has a ${retracted ? "retracted " : ""}label: ${this.#text(earlier)}.`,
      ),
      fault !== earlier.fault && h("p", `It will become ${fault}.`),
    ];
    ask(`${verb} this label?`, content, verb, async () => {
      const steps = [
        retracted && { action: "restore" },
        (fault !== earlier.fault || remark) && {
          action: "correct",
          fault,
          note: remark || undefined,
        },
      ].filter(Boolean);
      let { revision } = earlier;
      for (const step of steps) {
        ({ revision } = await this.#send({ id, revision, ...step }, step === steps.at(-1)));
      }
    });
  }

  async #send(label, warn = true) {
    const sent = post("labels", { sensor: this.sensor.name, ...label }, { basedOn: this.sensor.digest });
    const [receipt] = (await sent.finally(this.refresh)).labels;
    this.changed();
    if (warn && receipt.warning && !receipt.detail) this.#warn(receipt);
    return receipt;
  }

  #warn({ id, revision, warning }) {
    const content = h("p", `The label is stored. ${warning}`);
    const retract = () => this.#send({ id, revision, action: "retract" });
    const dialog = ask("Two labels disagree", content, "Retract this one", retract);
    dialog.querySelector("[type=button]").textContent = "Keep both";
  }

  #show(marks) {
    if (!marks.length) {
      const start =
        "With a stretch of normal running and one of a fault, nowlab starts to diagnose.";
      return [empty(`None yet. ${start}`), this.#worthLabeling()];
    }
    const columns = [
      ["Class", (mark) => this.#classCell(mark), "wide"],
      ["From", (mark) => this.#when(mark.time, mark.end), "time"],
      mayLabel() && ["", (mark) => [this.#correctButton(mark), this.#undoButton(mark)], "buttons"],
    ];
    const clashing = this.#marks.filter((mark) => mark.contradicts).length;
    return [
      table(columns, marks, (mark) => ({
        class: mark.retracted && "retracted",
        "data-key": mark.id,
      })),
      note(
        `${plural(this.#marks.length, "label")} in all`,
        clashing > 0 && `, of which ${clashing} contradict another`,
        ".",
      ),
      this.#worthLabeling(),
    ];
  }

  #classCell(mark) {
    const other = mark.contradicts && this.#marks.find((one) => one.id === mark.contradicts);
    return stacked(
      [h("span", { class: "result" }, mark.fault), ofBatch(mark)],
      [
        other && [badge("uncertain", "Contradicts"), ` ${this.#text(other)}. `],
        mark.retracted ? "Retracted" : mark.note,
      ],
    );
  }

  #text(mark) {
    return `${mark.fault}, from ${stamp(mark.time, this.sensor.timezone)}`;
  }

  #worthLabeling() {
    const worth = this.sensor.learned.worth_labeling;
    const label = ({ start, end }) =>
      button("Label", () => this.mark(seconds(start), seconds(end) + 1));
    const columns = [
      ["Worth a label", (one) => one.why, "wide"],
      ["From", (one) => this.#when(one.start, one.end), "time"],
      mayLabel() && ["", label, "buttons"],
    ];
    return worth.length > 0 && table(columns, worth, (one) => ({ "data-key": one.start }));
  }

  #when(start, end) {
    return stacked(
      stamp(start, this.sensor.timezone),
      end !== start && `for ${duration(seconds(end) - seconds(start))}`,
    );
  }

  #correctButton({ id, revision, retracted, ...mark }) {
    const [time, end] = [mark.time, mark.end].map((one) => stamp(one, this.sensor.timezone));
    // A time that was not edited goes as it is stored: as text it has lost its offset and fraction.
    const exact = (values) => ({
      time: values.time === time ? mark.time : values.time,
      end: values.end === end ? mark.end : values.end,
    });
    const correct = () =>
      ask("Correct this label", this.#fields({ ...mark, time, end }), "Save", (values) =>
        this.#send({ id, revision, action: "correct", ...values, ...exact(values) }),
      );
    return !retracted && button("Correct", correct);
  }

  #undoButton(mark) {
    const [verb, action] = mark.retracted ? ["Restore", "restore"] : ["Retract", "retract"];
    const subject = h("p", `${this.#text(mark)}.`);
    return button(verb, () =>
      ask(`${verb} this label?`, subject, verb, () =>
        this.#send({ id: mark.id, revision: mark.revision, action }),
      ),
    );
  }
}
