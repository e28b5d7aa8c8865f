// The models' tab: what serves, what could serve instead, and who changed what.

import { get, post } from "../api.js";
import { approver, review } from "../control/approval.js";
import { h, patch } from "../dom.js";
import { auditLog } from "../parts/audit-log.js";
import { ask } from "../parts/dialogs.js";
import { field, input } from "../parts/forms.js";
import { button, failure, note, panel, quiet } from "../parts/layout.js";
import { methodField } from "../parts/method-field.js";
import { servingTable, versionTable } from "../parts/versions.js";
import { poll } from "../poll.js";
import { isAdmin } from "../session.js";

export function modelsTab(signal, sensor) {
  const [serving, versions, busy] = [h("div"), h("div"), quiet()];
  const log = auditLog(signal, sensor);

  const refresh = poll(signal, {
    every: 3000,
    load: (request) => get("models", { sensor: sensor.name }, request),
    show({ models }) {
      patch(busy, sensor.pending_jobs > 0 && "Training…");
      patch(serving, servingTable(sensor, models, move, switchTo));
      patch(versions, versionTable(sensor, models, move));
    },
    fail: (problem) => [serving, versions].forEach((box) => patch(box, failure(problem))),
  });

  async function send(path, body) {
    await post(path, { sensor: sensor.name, ...body });
    refresh();
    log.refresh();
  }

  const move = (action, body) => send(`models/${action}`, body);
  const switchTo = (model) => review(sensor, model, "Switch", approver(sensor, refresh));
  const train = (body) => send("models", body).then(() => (sensor.pending_jobs = 1));
  return [
    panel("Serving", serving, [
      busy,
      isAdmin() && button("Train…", () => askToTrain(sensor, train)),
    ]),
    h("div", { class: "columns uneven" }, panel("Other versions", versions), log.element),
  ];
}

function askToTrain(sensor, train) {
  const source = field("Source sensor", input("source"), "The sensor that has the lab results.");
  source.hidden = true;
  const method = methodField({
    first: sensor.method,
    chosen: (one) => (source.hidden = !one.needs_source),
  });
  const effect = note(
    `It trains from nothing. A version that does worse than the serving one is rejected. The estimate still comes from ${sensor.method}.`,
  );
  ask("Train a model", [method, source, effect], "Train", (values) =>
    train({
      method: values.method,
      source: source.hidden ? undefined : values.source || undefined,
    }),
  );
}
