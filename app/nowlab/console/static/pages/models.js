// The models' tab: what serves, what could serve instead, and who changed what.

import { call, sensorPath } from "../api.js";
import { approver, review } from "../control/approval.js";
import { h, patch } from "../dom.js";
import { auditLog } from "../parts/audit-log.js";
import { ask } from "../parts/dialogs.js";
import { field, input, select } from "../parts/forms.js";
import { button, failure, note, panel, quiet } from "../parts/layout.js";
import { methodField } from "../parts/method-field.js";
import { servingTable, versionTable } from "../parts/versions.js";
import { poll } from "../poll.js";
import { readWithSensor } from "../sensor-state.js";
import { isAdmin, session } from "../session.js";

export function modelsTab(signal, sensor) {
  const [serving, versions] = [h("div"), h("div")];
  const log = auditLog(signal, sensor);
  const tools = h("div", { class: "tools" });

  const refresh = poll(signal, {
    every: 3000,
    load: (request) => readWithSensor(sensor.name, "models", { sensor: sensor.name }, request),
    show({ models, seen }) {
      const actions = actionsOn(seen, models);
      const train = button("Train…", () => askToTrain(seen, actions.train));
      patch(tools, quiet(seen.pending_jobs > 0 && "Training…"), isAdmin() && train);
      patch(serving, servingTable(seen, models, actions));
      patch(versions, versionTable(seen, models, actions));
    },
    fail: (problem) => [serving, versions].forEach((box) => patch(box, failure(problem))),
  });
  const done = () => (log.refresh(), refresh());

  /** Each rests on the sensor as it was when its button was drawn. */
  function actionsOn(seen, models) {
    const send = (method, path, body) =>
      call(method, path, { body, basedOn: seen.etag }).finally(done);
    const post = (path, body) => send("POST", path, { sensor: seen.name, ...body });
    return {
      move: (action, body) => post(`models/${action}`, body),
      train: (body) => post("models", body),
      drop: (method) => send("DELETE", sensorPath(seen.name, `/models/${encodeURIComponent(method)}`)),
      switchTo: (model) => review(seen, models, model, "Switch", approver(seen, done)),
    };
  }

  return [
    panel("Serving", serving, tools),
    h("div", { class: "columns uneven" }, panel("Other versions", versions), log.element),
  ];
}

function askToTrain(sensor, train) {
  const { sensors, unmade = [] } = session.identity;
  const others = sensors?.filter((name) => name !== sensor.name && !unmade.includes(name));
  const control = others ? select("source", others) : input("source");
  const source = field("Source sensor", control, "The sensor that has the lab results.");
  source.hidden = true;
  const method = methodField({
    first: sensor.method,
    offered: (one) => !one.needs_source || others?.length !== 0,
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
