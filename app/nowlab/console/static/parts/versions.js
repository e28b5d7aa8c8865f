// Tables of model versions, with the moves that an admin can make.

import { h } from "../dom.js";
import { count, mixText, NONE, number, percent, plural, stamp, titled, withUnit } from "../format.js";
import { sensorLink } from "../routes.js";
import { isAdmin } from "../session.js";
import { badge, scoredOn } from "./condition.js";
import { ask, askToDestroy, askToForce } from "./dialogs.js";
import { field, input } from "./forms.js";
import { button, empty, note, quiet, stacked } from "./layout.js";
import { table } from "./table.js";

const PINNED = "While it is pinned, new lab results do not correct it.";
/** Each is [verb, effect(model, what it will do)]. */
const MOVES = {
  rollback: ["Roll back", (model, does) => `${named(model)} will ${does}, pinned. ${PINNED}`],
  promote: ["Promote", (model, does) => `${named(model)} will ${does} until the next update.`],
  pin: ["Pin", (model, does) => `${named(model)} will ${does} until it is unpinned. ${PINNED}`],
  unpin: [
    "Unpin",
    (model, does) =>
      `The newest sound version of ${model.method} will ${does}, and learn from lab results again.`,
  ],
};
const STATES = {
  serving: (model) =>
    model.primary ? badge("good", "Serving") : model.diagnoses ? "Diagnosing" : "On request",
  standby: () => "Standby",
  retired: () => quiet("Retired"),
  rejected: () => "Rejected",
  training: () => badge("off", "Training"),
  warming_up: () => badge("off", "Warming up"),
  broken: () => badge("bad", "Broken"),
  failed: () => badge("bad", "Failed"),
};

const named = (model) => `Version ${model.version} of ${model.method}`;
const isCurrent = (model) => model.state === "serving" || model.version === null;
/** To promote or roll back such a version is to approve it, which needs a look at its gains. */
const isHeld = (sensor, model) => sensor.adapt === "bias" && model.method === sensor.method;
const describe = (model) => ({ "data-key": `${model.method} ${model.version}` });

/** Of the `actions`, `switchTo(model)` makes another method the sensor's own. */
export function servingTable(sensor, models, actions) {
  const error = (value) => number(value, 3);
  const inUnit = (title) => titled(title, sensor.target.unit);
  const live =
    (show) =>
    ({ metrics }) =>
      metrics.live?.results || metrics.live?.suspects ? show(metrics.live) : quiet(NONE);
  const mix = mixText(sensor.learned.insights.members ?? {});
  const columns = [
    [
      "Method",
      (model) =>
        stacked(
          h("strong", model.method),
          model.member_of ? `within ${model.member_of}` : model.kind,
        ),
      "time",
    ],
    [
      "Version",
      (model) => stacked(model.version ?? NONE, !model.member_of && model.name),
      "number",
    ],
    ["State", (model) => (model.member_of ? memberState(model) : state(model)), "wide"],
    ["Rows used", rowsUsed, "number"],
    ["Pseudo-labels", pseudoLabels, "number"],
    [inUnit("Test RMSE"), (model) => error(model.metrics.rmse), "number"],
    [
      inUnit("Live RMSE"),
      live((score) => stacked(error(score.rmse), scoredOn(score))),
      "number",
    ],
    [inUnit("Last lab RMSE"), live((score) => error(score.last_lab_rmse)), "number"],
    ["Coverage", live((score) => (score.results ? percent(score.coverage) : NONE)), "number"],
    isAdmin() && [
      "",
      (model) => !model.member_of && servingMoves(sensor, model, models, actions),
      "buttons",
    ],
  ];
  return [
    table(columns, models.filter(isCurrent), describe),
    note(
      "One model gives the estimate. Those on request answer only a caller that names their method. ",
      "Test: errors on past lab results, in time order. Live: served estimates against the results that came later.",
    ),
    mix !== "" && note(`The estimate is made of ${mix}.`),
    ...sensor.learned.remarks.map((text) => note(text)),
    ...models.filter(isCurrent).map((model) => helpTraining(sensor, model)),
    sensor.adapt === "bias" &&
      note(
        "This sensor's gains are held. Versions are approved under ",
        h("a", { href: sensorLink(sensor.name, "control") }, "Control"),
        ".",
      ),
  ];
}

export function versionTable(sensor, models, actions) {
  const others = models.filter((model) => !isCurrent(model));
  if (!others.length) return empty("There is no other version yet.");
  const columns = [
    [
      "Version",
      (model) => stacked([h("strong", model.version), " ", model.method], model.name),
      "time",
    ],
    ["State", state, "wide"],
    [
      "Trained",
      (model) => stacked(stamp(model.trained_at, sensor.timezone), origin(model)),
      "time",
    ],
    ["Labels", (model) => count(model.labels), "number"],
    ["Test RMSE", (model) => withUnit(number(model.metrics.rmse, 3), sensor.target.unit), "number"],
    isAdmin() && [
      "",
      (model) => [
        model.state !== "broken" && otherMoves(sensor, model, actions.move),
        // A method that is no longer trained has no row among those that serve.
        model === models.find((one) => one.method === model.method && !one.member_of) &&
          dropButton(sensor, model, models, actions.drop),
      ],
      "buttons",
    ],
  ];
  return table(columns, others, describe);
}

function origin(model) {
  return [model.tuned ? "Tuned" : "Update", model.cause, model.protected && "kept"]
    .filter(Boolean)
    .join(", ");
}

function state(model) {
  return stacked(
    [
      model.shadow && model.state === "standby" ? "In shadow" : STATES[model.state](model),
      model.pinned && [" ", badge("uncertain", "Pinned")],
    ],
    model.obstacle && !isCurrent(model) ? `It cannot serve: ${model.obstacle}.` : model.detail,
  );
}

function memberState({ weight }) {
  return weight === null ? quiet("On request") : `${percent(weight)} of the estimate`;
}

function rowsUsed({ rows, labels }) {
  return rows === null ? quiet(NONE) : stacked(count(rows), rows < labels && `of ${count(labels)}`);
}

function helpTraining(sensor, { method, help_training: helped }) {
  if (!helped) return null;
  const ran = stamp(helped.last_run, sensor.timezone);
  return note(`Help-training of ${method} last ran at ${ran}. ${helped.message}`);
}

function pseudoLabels({ pseudo_labels: made, pseudo_labels_kept: kept }) {
  return made ? stacked(count(made), `${count(kept)} kept`) : quiet("0");
}

function servingMoves(sensor, model, models, { move, switchTo, drop }) {
  const dropping = dropButton(sensor, model, models, drop);
  if (model.version === null) return dropping;
  const earlier = models.filter(
    (one) => one.method === model.method && one.state === "retired" && !one.obstacle,
  );
  const before = earlier.find((one) => one.tuned) ?? earlier[0];
  const pinning = model.pinned ? "unpin" : !model.obstacle && "pin";
  return [
    model.method !== sensor.method && model.approvable && button("Switch to…", () => switchTo(model)),
    pinning && moveButton(sensor, pinning, model, move),
    before && !isHeld(sensor, model) && moveButton(sensor, "rollback", before, move),
    nameButton(model, move),
    dropping,
  ];
}

function dropButton(sensor, { method, diagnoses, primary }, models, drop) {
  if (method === sensor.method) return null;
  const own = models.filter((one) => one.method === method && one.version && !one.member_of);
  const kept = own.filter((one) => one.protected).length;
  const effect = [
    `It is no longer trained. This deletes its ${plural(own.length, "version")} for good`,
    kept > 0 && `, with ${kept} named or chosen by someone`,
    ". ",
    diagnoses && "Faults are no longer diagnosed, until the next fault label. ",
    primary && `There is no estimate until ${sensor.method} has a version.`,
  ];
  return button("Drop…", () =>
    askToDestroy(`Drop ${method}?`, h("p", effect), "Drop", method, () => drop(method)),
  );
}

function otherMoves(sensor, model, move) {
  if (model.obstacle || isHeld(sensor, model)) return nameButton(model, move);
  return [
    moveButton(sensor, "promote", model, move),
    moveButton(sensor, model.state === "retired" ? "rollback" : "pin", model, move),
    nameButton(model, move),
  ];
}

function nameButton({ version, name }, move) {
  const hint = "A version with a name is never pruned.";
  return button("Name", () =>
    ask(
      `Name version ${version}`,
      field("Name", input("name", { value: name }), hint),
      "Save",
      (values) => move("name", { version, name: values.name || null }),
    ),
  );
}

/** The version is named, so that an update while the dialog is open cannot change its meaning. */
function moveButton(sensor, action, model, move) {
  const [verb, effect] = MOVES[action];
  const body = { method: model.method, version: action === "unpin" ? undefined : model.version };
  const warning = model.state === "rejected" && h("p", `It was rejected. ${model.detail}`);
  const own = model.method === sensor.method;
  const does = own ? "serve" : model.diagnoses ? "diagnose" : "answer requests that name it";
  const unchanged = !own && h("p", `The estimate still comes from ${sensor.method}.`);
  return button(verb, () =>
    askToForce(`${verb}?`, [h("p", effect(model, does)), unchanged, warning], verb, (force) =>
      move(action, { ...body, ...force }),
    ),
  );
}
