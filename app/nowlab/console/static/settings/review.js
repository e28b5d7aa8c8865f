// Shows what a change of settings would do, and applies it once that is accepted.

import { Problem, call } from "../api.js";
import { h } from "../dom.js";
import { NONE } from "../format.js";
import { ask } from "../parts/dialogs.js";
import { advice } from "../parts/layout.js";
import { table } from "../parts/table.js";

const COLUMNS = [
  ["Setting", ({ setting }) => setting, "name"],
  ["Now", (change) => written(change.old), "wide"],
  ["New", (change) => written(change.new), "wide"],
];

/** The report on what a PUT would touch. It throws what the real change would. */
export async function dryRun(path, request) {
  const query = { ...request.query, dry_run: true };
  const { refusal, ...report } = await call("PUT", path, { ...request, query });
  if (refusal) throw new Problem(refusal.detail, 409, refusal.field);
  return report;
}

/** Returns a sentence if there is nothing to ask. `done()` runs once the change is applied. */
export async function review(path, request, done) {
  const report = await dryRun(path, request);
  if (!report.changed.length) return "Nothing would change.";
  askToApply(path, request, report, done);
}

/** The change rests on the state that the dry run saw, so what is shown is what happens. */
export function askToApply(path, request, { changed, etag }, done) {
  const content = h("div", { class: "review" }, changed.map(changesOf));
  const dialog = ask("What will change", content, "Apply", async () => {
    await call("PUT", path, { ...request, basedOn: etag });
    done();
  });
  dialog.classList.add("wide");
}

function changesOf({ kind, name, created, changes, consequences }) {
  const columns = created ? [COLUMNS[0], COLUMNS[2]] : COLUMNS;
  return [
    h("h3", `${created ? "New" : "The"} ${kind} ${name}`),
    advice(consequences.map(({ message }) => message)),
    table(columns, changes),
  ];
}

export function written(value) {
  if (value === null || value === "") return NONE;
  if (typeof value !== "object") return String(value);
  if (Array.isArray(value)) return `[${value.map(written).join(", ")}]`;
  const { name, ...rest } = value;
  const details = Object.entries(rest).map(([key, one]) => `${key}: ${written(one)}`);
  return name ? `${name}${details.length ? ` (${details.join("; ")})` : ""}` : details.join("; ");
}
