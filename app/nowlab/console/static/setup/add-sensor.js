// @ts-check
// Makes a sensor on an asset that has its history already, from a lab file alone.

import { call, Problem, sensorPath } from "../api.js";
import { attempts } from "../conditions.js";
import { fill, h } from "../dom.js";
import { ask } from "../parts/dialogs.js";
import { asTag, nameField, row, textField } from "../parts/fields.js";
import { checkField, durationField, field, select } from "../parts/forms.js";
import { button, failure, note } from "../parts/layout.js";
import { methodField } from "../parts/method-field.js";
import { onlyLatest } from "../signals.js";
import { FileChoice, inLabels } from "./file-choice.js";
import { followWork } from "./progress.js";

/**
 * @typedef {{name: string, unit?: string, kind?: string}} Tag
 * @typedef {{name: string, timezone: string, tags: (Tag | string)[]}} Asset
 * @typedef {{body: File, query: object, columns: Tag[]}} LabFile
 */

const OWN_ZONE = { timezone: ["Time zone, if not the plant's", "UTC"] };

/**
 * @param {Asset} asset
 * @param {(report: object) => void} made
 */
export const addSensorButton = (asset, made) =>
  button("Add a sensor…", () => askToAdd(asset, made));

/** @type {(asset: Asset, made: (report: object) => void) => void} */
function askToAdd(asset, made) {
  const closed = new AbortController();
  const target = select("target", [], { required: true });
  const lab = labFile(closed.signal, asset.timezone, target);
  /** @type {Tag[]} */
  const tags = asset.tags.map(asTag);
  const attemptOf = attempts();
  const content = [
    lab.element,
    row(
      nameField("Sensor name"),
      field("Lab column", target),
      textField("Unit", "unit", null, { size: 8, placeholder: "the file's" }),
    ),
    row(
      durationField("Lab delay", "lab_delay", { required: true, hint: "From drawing to result." }),
      methodField({ offered: isPlain }),
    ),
    h(
      "div",
      { class: "ticks limited", role: "group", "aria-label": "Inputs" },
      h("small", "Inputs"),
      tags.map(({ name }, at) => checkField(name, `input ${at}`, true)),
    ),
    note("Untick any tag that the plant does not report live, such as a copy of a lab value."),
  ];

  /** @param {Record<string, string>} values */
  async function add(values) {
    const file = lab.read();
    const column = file.columns.find(({ name }) => name === values.target);
    const chosen = tags.filter((tag, at) => `input ${at}` in values && !isSame(tag, column));
    if (!chosen.length) throw new Problem("Tick at least one input.");
    const settings = {
      asset: asset.name,
      inputs: chosen.map(({ name, unit, kind }) => (unit || kind ? { name, unit, kind } : name)),
      target: { name: column.name, unit: values.unit || column.unit },
      lab_delay: values.lab_delay,
      method: values.method,
    };
    const request = {
      query: { ...file.query, lab_bytes: file.body.size, file_name: file.body.name },
      body: new Blob([`${JSON.stringify(settings)}\n`, file.body]),
      signal: closed.signal,
      attempt: attemptOf([values, file.body.size]),
    };
    made(await followWork(sensorPath(values.name), request, () => {}));
  }

  const dialog = ask(`Add a sensor to ${asset.name}`, content, "Add", add);
  dialog.classList.add("wide");
  dialog.addEventListener("close", () => closed.abort());
}

/** @param {{task: string, needs_source: boolean}} method */
const isPlain = (method) => method.task === "regression" && !method.needs_source;

/** @type {(one: Tag, other: Tag) => boolean} */
const isSame = (one, other) => one.name.toLowerCase() === other.name.toLowerCase();

/**
 * The file's chooser, which fills `target` with its columns.
 * @param {AbortSignal} closed
 * @param {string} zone
 * @param {HTMLSelectElement} target
 */
function labFile(closed, zone, target) {
  const choice = new FileChoice("Lab file", "lab", outline, { more: OWN_ZONE });
  const outcome = h("div", { role: "status" });
  const renew = onlyLatest(closed);
  /** @type {LabFile | null} */
  let understood = null;

  async function outline() {
    const [signal, body] = [renew(), choice.file];
    const query = { ...choice.options, timezone: choice.options.timezone ?? zone };
    understood = null;
    choice.show(null, zone);
    fill(outcome, body && note("Reading…"));
    if (!body) return;
    try {
      const request = { body, query: { ...query, role: "lab" }, signal };
      const found = await call("POST", "files/outline", request);
      understood = { body, query, columns: found.columns };
      choice.show(found, zone);
      fill(outcome, found.zone_question && failure(inLabels({ message: found.zone_question })));
      offer(understood.columns.map(({ name }) => name));
    } catch (problem) {
      if (signal.aborted) return;
      fill(outcome, failure(inLabels(/** @type {Problem} */ (problem))));
      choice.raise(/** @type {Problem} */ (problem).field);
    }
  }

  /** @param {string[]} names */
  function offer(names) {
    const chosen = target.value;
    const options = names.map((name) => new Option(name, name, false, name === chosen));
    fill(target, names.length !== 1 && new Option("Choose…", ""), options);
  }

  function read() {
    if (!understood) throw new Problem("Choose a lab file, and wait until it has been read.");
    return understood;
  }

  return { element: [choice.element, outcome], read };
}
