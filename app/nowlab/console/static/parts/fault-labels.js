// Stretches of time that operators have called a fault, or normal. The classifier learns from them.

import { Problem, get, post, sensorPath } from "../api.js";
import { h, patch } from "../dom.js";
import { duration, exactStamp, seconds, stamp } from "../format.js";
import { poll } from "../poll.js";
import { mayLabel } from "../session.js";
import { ask } from "./dialogs.js";
import { field, input, timeInput } from "./forms.js";
import { button, empty, failure, note, panel, stacked } from "./layout.js";
import { table } from "./table.js";

const CHANGED_SINCE =
  "Nothing was stored: this range was labeled before, and changed since. See its row in the list.";
const SHOWN = 30;
const EVERY_MARK = 100_000;

export class FaultLabels {
  #list = h("div");
  #classes = new Set(["normal"]);

  constructor(signal, sensor, changed) {
    Object.assign(this, { sensor, changed });
    this.element = panel(
      "Fault labels",
      this.#list,
      mayLabel() && button("Label a range", () => this.mark()),
    );
    this.refresh = poll(signal, {
      every: 10_000,
      load: (request) => get(sensorPath(sensor.name, "/faults"), { limit: EVERY_MARK }, request),
      show: ({ faults }) => this.#show(faults),
      fail: (problem) => patch(this.#list, failure(problem)),
    });
  }

  /** Ask what happened between two times, given in seconds. */
  mark(start = null, end = null) {
    const text = (time) => time && exactStamp(time, this.sensor.timezone);
    const fields = [
      field(
        "Fault",
        input("fault", { required: true, list: "classes" }),
        'A name of your choice, or "normal" for healthy running.',
      ),
      h(
        "datalist",
        { id: "classes" },
        [...this.#classes].map((value) => h("option", { value })),
      ),
      field("From", timeInput("time", text(start))),
      field("To", timeInput("end", text(end))),
      field("Note", input("note", { placeholder: "optional" })),
      note(
        "Lab results drawn during a fault are left out of the estimate's model, unless confirmed.",
      ),
    ];
    ask("Label a range", fields, "Save label", (values) => this.#send({ ...values, revision: 0 }));
  }

  async #send(label) {
    const sent = post("labels", { sensor: this.sensor.name, ...label });
    const [receipt] = (await sent.finally(this.refresh)).labels;
    if (receipt.detail) throw new Problem(CHANGED_SINCE);
    this.changed();
  }

  #show(marks) {
    marks.forEach((mark) => this.#classes.add(mark.fault));
    const columns = [
      [
        "Class",
        (mark) =>
          stacked(
            h("span", { class: "result" }, mark.fault),
            mark.retracted ? "Retracted" : mark.note,
          ),
        "wide",
      ],
      ["From", (mark) => this.#when(mark.time, mark.end), "time"],
      mayLabel() && ["", (mark) => this.#undoButton(mark), "buttons"],
    ];
    const newest = marks.slice(-SHOWN).reverse();
    patch(
      this.#list,
      marks.length
        ? table(columns, newest, (mark) => ({
            class: mark.retracted && "retracted",
            "data-key": mark.id,
          }))
        : empty(
            "None yet. With a stretch of normal running and one of a fault, nowlab starts to diagnose.",
          ),
      marks.length > SHOWN && note(`The newest ${SHOWN} of ${marks.length}.`),
      this.#suggestions(),
    );
  }

  #suggestions() {
    const suggestions = this.sensor.learned.worth_labeling;
    const label = ({ start, end }) =>
      button("Label", () => this.mark(seconds(start), seconds(end) + 1));
    const columns = [
      ["Worth a label", (one) => one.why, "wide"],
      ["From", (one) => this.#when(one.start, one.end), "time"],
      mayLabel() && ["", label, "buttons"],
    ];
    return (
      suggestions.length > 0 && table(columns, suggestions, (one) => ({ "data-key": one.start }))
    );
  }

  #when(start, end) {
    return stacked(
      stamp(start, this.sensor.timezone),
      end !== start && `for ${duration(seconds(end) - seconds(start))}`,
    );
  }

  #undoButton(mark) {
    const [verb, action] = mark.retracted ? ["Restore", "restore"] : ["Retract", "retract"];
    const subject = h("p", `${mark.fault}, from ${stamp(mark.time, this.sensor.timezone)}.`);
    return button(verb, () =>
      ask(`${verb} this label?`, subject, verb, () =>
        this.#send({ id: mark.id, revision: mark.revision, action }),
      ),
    );
  }
}
