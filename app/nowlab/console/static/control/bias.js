// What a lab result may change, and setting the bias by hand.

import { post, Problem, sensorPath } from "../api.js";
import { h } from "../dom.js";
import { titled, withUnit } from "../format.js";
import { ask } from "../parts/dialogs.js";
import { field, input, numberIn, timeInput } from "../parts/forms.js";
import { button, panel } from "../parts/layout.js";
import { readSensor } from "../sensor-state.js";
import { isAdmin } from "../session.js";
import { declareButton } from "./declarations.js";

const UNHELD = "There is no bias to set until a version serves that is not pinned.";

export function biasPanel(sensor, changed) {
  const held = sensor.adapt === "bias";
  const text = held
    ? ["The gains are held, and lab results move only the bias. ", limits(sensor)]
    : "Each lab result retrains the whole model, gains included. Hold the gains before a controller uses the estimate.";
  return panel("Bias", h("p", text), [
    held && isAdmin() && button("Reset bias…", () => askToReset({ ...sensor }, changed)),
    declareButton(sensor),
  ]);
}

function limits({ bias, target }) {
  const step = bias?.max_step && withUnit(String(bias.max_step), target.unit);
  return [
    step ? `One result moves it by at most ${step}. ` : "It has no largest step. ",
    parseFloat(bias?.ramp) > 0 && `Each move is spread over ${bias.ramp}.`,
  ];
}

function askToReset(sensor, changed) {
  // As of now, since this page's own approval may be newer than its copy of the sensor.
  const seen = readSensor(sensor.name).catch(() => sensor);
  const time = timeInput("time");
  time.required = false;
  const content = [
    h(
      "p",
      "The estimate jumps at once, past the largest step and the ramp. A controller that uses it will answer that jump.",
    ),
    field(titled("New bias", sensor.target.unit), input("bias", { value: 0, required: true })),
    field(
      "Recalibrated at",
      time,
      "Lab samples drawn up to then no longer move the bias. If empty, the newest sample's time.",
    ),
    field("Reason", input("note", { required: true, maxlength: 2000 }), "For the audit log."),
  ];
  ask("Reset the bias?", content, "Reset bias", async (values) => {
    const bias = numberIn(values, "bias", "The new bias");
    if (bias === null) throw new Problem("Give the new bias.", 0, "bias");
    const body = { bias, note: values.note, time: values.time || undefined };
    const { digest, etag } = await seen;
    const basedOn = digest === sensor.digest ? etag : sensor.etag;
    await post(sensorPath(sensor.name, "/bias"), body, { basedOn }).catch((problem) => {
      const unheld = problem.status === 409 && problem.field === "sensor";
      throw unheld ? new Problem(UNHELD) : problem;
    });
    await changed();
  });
}
