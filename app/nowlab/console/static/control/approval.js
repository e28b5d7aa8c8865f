// The versions that could serve, and approving one after a look at its gains.

import { get, post, Problem, sensorPath } from "../api.js";
import { fill, h, patch } from "../dom.js";
import { number, titled } from "../format.js";
import { badge, scoredOn } from "../parts/condition.js";
import { askToForce, tell } from "../parts/dialogs.js";
import { advice, button, empty, failure, note, panel, quiet, stacked } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { poll } from "../poll.js";
import { reopen } from "../routes.js";
import { readWithSensor } from "../sensor-state.js";
import { isAdmin } from "../session.js";
import { gainTable } from "./gain-table.js";

const PRUNED = "This version is no longer kept. Close this, and choose a newer one.";
const UNSEEN = "It cannot be approved without its gains. Close this, and try again.";

/** `estimators` names the methods that can serve. `changed()` runs after an approval. */
export function approvalPanel(signal, sensor, estimators, changed) {
  const [box, tools] = [h("div", empty("Loading…")), h("div")];
  let all = false;

  const refresh = poll(signal, {
    every: 3000,
    load: (request) => readWithSensor(sensor.name, "models", { sensor: sensor.name }, request),
    show({ models, seen }) {
      const versions = models.filter(
        (one) => one.version && !one.member_of && estimators.includes(one.method),
      );
      const main = versions.filter((one) => one.state === "serving" || one.shadow || one.protected);
      const toggle = () => ((all = !all), refresh());
      const state = { "aria-pressed": String(all), disabled: main.length === versions.length };
      patch(tools, button("All versions", toggle, state));
      patch(box, candidates(seen, all ? versions : main, approver(seen, done)));
    },
    fail: (problem) => patch(box, failure(problem)),
  });

  const done = () => (changed(), refresh());
  return { element: panel("Approval", box, tools), refresh };
}

/** What `review` calls on a yes. Another method changes the settings, and so the whole page. */
export function approver(sensor, done) {
  return async ({ version, method }, force) => {
    const body = { sensor: sensor.name, version, ...force };
    await post("models/approve", body, { basedOn: sensor.etag }).catch(explain);
    await (method === sensor.method ? done : reopen)();
  };
}

function explain(problem) {
  throw problem.status === 404 && problem.field === "version" ? new Problem(PRUNED) : problem;
}

const serves = (sensor, model) => model.primary && model.method === sensor.method;

function candidates(sensor, models, approve) {
  if (!models.length) return empty("There is no version to approve yet.");
  const serving = models.find((model) => serves(sensor, model));
  const reviewButton = (model) => {
    const earlier = model.protected && model.version < serving?.version;
    const verb = isAdmin() && (earlier ? "Go back" : "Approve");
    if (model.state === "broken" || (model === serving && model.approved && !model.pinned)) return;
    if (!model.approvable || (!verb && sensor.batch)) return;
    return button(`${verb || "Gains"}…`, () => review(sensor, models, model, verb, approve));
  };
  const columns = [
    ["Version", (one) => stacked([h("strong", one.version), " ", one.method], one.name), "time"],
    ["State", (one) => stacked(role(sensor, one), remark(one)), "time"],
    [titled("RMSE", sensor.target.unit), errors],
    ["", reviewButton, "buttons"],
  ];
  const describe = (one) => ({ "data-key": one.version });
  return [
    h("div", { class: "long" }, table(columns, models, describe)),
    models.some((one) => one.shadow) &&
      note(
        "The shadow learns from every lab result. Its error stands against that of the serving version, on the same results.",
      ),
  ];
}

function remark({ approved, approvable, obstacle }) {
  const why = obstacle ? `cannot serve: ${obstacle}` : "cannot be approved here";
  return [approved && "approved", !approvable && why].filter(Boolean).join("; ");
}

function errors({ metrics: { live, rmse } }) {
  if (!live?.results) {
    const since = live?.suspects ? `; live, ${scoredOn(live)}` : "";
    return stacked(number(rmse, 3), `on past results${since}`);
  }
  const score = live.compared?.results ? live.compared : live;
  const against = "serving_rmse" in score && ` against ${number(score.serving_rmse, 3)}`;
  return stacked([number(score.rmse, 3), against], `live, ${scoredOn(score)}`);
}

function role(sensor, model) {
  if (model.state === "broken") return badge("bad", "Broken");
  if (serves(sensor, model)) {
    return model.pinned ? badge("uncertain", "Pinned") : badge("good", "Serving");
  }
  if (model.state === "serving") return model.primary ? "Stands in" : "On request";
  if (model.state === "rejected") return "Rejected";
  return model.shadow ? "In shadow" : model.state === "retired" ? quiet("Retired") : "Standby";
}

/** The version is named, so that an update while the dialog is open cannot change its meaning. */
export function review(sensor, models, model, verb, approve) {
  const title = `version ${model.version} of ${model.method}`;
  const gains = h("div", !sensor.batch && empty("Loading its gains…"));
  const loaded =
    sensor.batch ||
    get(sensorPath(sensor.name, "/gains"), { version: model.version })
      .catch(explain)
      .then(
        (answer) => (fill(gains, gainTable(answer)), true),
        (problem) => (fill(gains, failure(problem), verb && note(UNSEEN)), false),
      );
  if (!verb) return tell(`Gains of ${title}`, gains);
  const content = [
    gains,
    model.state === "rejected" && h("p", `It was rejected. ${model.detail}`),
    h("p", effect(sensor, model)),
    advice(endedPins(models, model)),
  ];
  const question = `${verb === "Approve" ? verb : `${verb} to`} ${title}?`;
  const dialog = askToForce(question, content, verb, (force) => approve(model, force));
  // Nobody approves gains that were not shown.
  const yes = dialog.querySelector(".primary");
  yes.disabled = true;
  Promise.resolve(loaded).then((shown) => (yes.disabled = !shown));
}

function endedPins(models, chosen) {
  const pinned = models.filter((one) => one.pinned && !one.member_of);
  return pinned
    .filter((one) => one.primary || one.method === chosen.method)
    .map(({ method, version, primary }) =>
      primary
        ? `This ends a pin: the estimate is no longer pinned to version ${version} of ${method}.`
        : `This ends the pin of ${method} to version ${version}.`,
    );
}

function effect(sensor, model) {
  return [
    serves(sensor, model) ? "It serves already. " : "The estimate will ease over to it. ",
    model.method !== sensor.method && `The sensor's method becomes ${model.method}. `,
    sensor.adapt === "bias"
      ? "Its gains are held until another version is approved."
      : "This sensor relearns, so the next lab result will change its gains.",
  ];
}
