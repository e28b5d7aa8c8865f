// Step 1: choose the files, and answer the reader's questions about each.

import { Problem, call } from "../api.js";
import { fill, h } from "../dom.js";
import { failure, note, panel } from "../parts/layout.js";
import { zoneField } from "../parts/zone-field.js";
import { onlyLatest } from "../signals.js";
import { FileChoice, inLabels } from "./file-choice.js";

const LAB = {
  prefix: "lab_reading.",
  more: { timezone: ["Its own zone, if not the plant's", "UTC"] },
};

/**
 * `read(upload)` runs once the files are understood. The upload has the history's `name`, their
 * `outline`, and the `parts` and `query` of a request that sends them.
 */
export function fileStep(signal, changed, read) {
  const history = new FileChoice("History file", "history", readFiles);
  const lab = new FileChoice("Lab file, if separate", "lab", readFiles, LAB);
  const plantZone = zoneField("The plant's time zone");
  const zone = Object.assign(plantZone.querySelector("input"), { onchange: readFiles });
  const outcome = h("div", { role: "status" });
  const attempt = onlyLatest(signal);

  async function readFiles() {
    const current = attempt();
    changed();
    [history, lab].forEach((one) => one.show(null));
    fill(outcome, history.file && note("Reading…"));
    if (!history.file) return;
    try {
      const upload = uploadOf(history, lab, zone.value.trim() || "UTC");
      const { query, parts } = upload;
      const request = { query, body: new Blob(parts), signal: current };
      const outline = await call("POST", "files/outline", request);
      history.show(outline, query.timezone);
      lab.show(outline.lab, query.timezone);
      const doubt = outline.zone_question ?? outline.lab?.zone_question;
      fill(outcome, doubt && failure(inLabels({ message: doubt })));
      if (doubt) raise(outline.zone_question ? "timezone" : `${LAB.prefix}timezone`);
      read({ ...upload, outline });
    } catch (problem) {
      if (current.aborted) return;
      fill(outcome, failure(inLabels(problem)));
      raise(problem.field);
    }
  }

  function raise(name) {
    if (name === "timezone") zone.focus();
    [history, lab].forEach((one) => one.raise(name));
  }

  return panel("1. History file", [
    note(
      "CSV, TSV, XLSX or Parquet, with a time column. Lab results are a column of the history file, or a file of their own.",
    ),
    h("div", { class: "fields" }, plantZone),
    h("div", { class: "columns halves" }, history.element, lab.element),
    outcome,
  ]);
}

function uploadOf(history, lab, timezone) {
  const query = { ...history.options, timezone };
  if (lab.file) {
    if (!lab.file.size) throw new Problem("The lab file is empty.");
    const reading = { ...lab.options, timezone: lab.options.timezone ?? timezone };
    Object.assign(query, { lab_bytes: lab.file.size, lab_reading: JSON.stringify(reading) });
  }
  return { name: history.file.name, query, parts: [history.file, lab.file].filter(Boolean) };
}
