// Loads more history into a sensor or an asset, after showing what would be stored.

import { Problem, call } from "../api.js";
import { fill, h } from "../dom.js";
import { count, plural, stamp } from "../format.js";
import { ask, tell } from "../parts/dialogs.js";
import { field, select } from "../parts/forms.js";
import { advice, button, failure, note } from "../parts/layout.js";
import { FileChoice, inLabels } from "../setup/file-choice.js";
import { onlyLatest } from "../signals.js";
import { IMPORTED, counted } from "./import-list.js";
import { ReplaceQuestion } from "./replace-question.js";

const ONLY = [
  ["", "Samples and lab results"],
  ["samples", "Only samples"],
  ["labels", "Only lab results"],
];

/** `path` is that of the sensor or the asset. */
export function importButton(path, zone, imported = () => {}) {
  return button("Import history…", () => askToImport(`${path}/import`, zone, imported));
}

function askToImport(path, zone, imported) {
  const ownZone = { timezone: ["Time zone, if not the plant's", "UTC"] };
  const choice = new FileChoice("File", "file", startOver, { more: ownZone });
  const only = select("only", ONLY, { onchange: startOver });
  const question = new ReplaceQuestion(preview);
  const outcome = h("div", { role: "status" });
  const closed = new AbortController();
  const attempt = onlyLatest(closed.signal);
  let seen = null;

  function startOver() {
    question.withdraw();
    preview();
  }

  async function preview() {
    const signal = attempt();
    const own = { only: only.value, file_name: choice.file?.name, ...question.options };
    const request = { body: choice.file, query: { ...choice.options, ...own } };
    seen = null;
    fill(outcome, choice.file && note("Reading…"));
    if (!choice.file) return;
    try {
      const query = { ...request.query, dry_run: true };
      const report = await call("POST", path, { ...request, query, signal });
      fill(outcome, findings(report, zone));
      choice.showRoles(report.roles);
      if (report.refusal) question.ask(report.refusal.detail);
      seen = request;
    } catch (problem) {
      if (signal.aborted) return;
      fill(outcome, failure(inLabels(problem)));
      choice.raise(problem.field);
    }
  }

  const content = [choice.element, field("Take", only), outcome, question.element];
  const dialog = ask("Import history", content, "Import", async () => {
    if (!seen) throw new Problem("Choose a file, and wait until it has been read.");
    const report = await call("POST", path, seen).catch((problem) => {
      if (problem.field !== "replace") throw problem;
      question.ask(problem.message);
      throw new Problem("Nothing was stored. Answer the question first, or cancel.");
    });
    dispatchEvent(new Event(IMPORTED));
    imported();
    tell("Imported", findings(report, zone));
  });
  dialog.classList.add("wide");
  dialog.addEventListener("close", () => closed.abort());
}

export const importWarnings = (report) => [
  ...(report.warnings ?? []),
  ...(report.rejected ?? []),
  ...Object.entries(report.skipped_why ?? {}).map(([why, many]) => `Skipped ${many}: ${why}.`),
];

function findings(report, zone) {
  const { first_time: first, last_time: last, updated_samples: updated } = report;
  const span = first ? `, from ${stamp(first, zone)} to ${stamp(last, zone)}` : "";
  const stored = `${plural(report.samples, "new sample")} and ${plural(report.labels, "lab result")}`;
  const named = (title, names = []) => names.length > 0 && `${title}: ${names.join(", ")}.`;
  const each = (counts, sentence) =>
    Object.entries(counts ?? {}).map((entry) => sentence(...entry));
  const { readings = 0, labels = 0 } = (!report.refusal && report.replaces) || {};
  const replaced = counted({ "stored reading": readings, "lab result": labels });
  const warnings = [
    replaced && `${report.dry_run ? "It would replace" : "It replaced"} ${replaced}.`,
    updated > 0 && `Stored samples that gain or change a reading: ${count(updated)}.`,
    ...importWarnings(report),
    report.samples > 0 && named("Inputs that the file lacks", report.missing_inputs),
  ].filter(Boolean);
  const remarks = [
    ...report.understood.filter((sentence) => !warnings.includes(sentence)),
    ...each(
      report.labels_by_sensor,
      (name, results) => `${name} gets ${plural(results, "result")}.`,
    ),
    ...each(report.bad_readings, (name, cells) => `${name} has text in ${plural(cells, "cell")}.`),
    named("New tags", report.new_tags),
    named("Not used", report.ignored_columns),
    report.import_id && `It is import ${report.import_id}, and can be undone under Imports.`,
  ];
  return [
    h("p", h("strong", `${report.dry_run ? "This would store" : "Stored"} ${stored}`), `${span}.`),
    advice(warnings),
    note(remarks.filter(Boolean).join(" ")),
  ];
}
