// Step 4: make the sensor that was tested, with the files as its history. It is all or nothing.

import { Problem, sensorPath } from "../api.js";
import { attempts } from "../conditions.js";
import { fill, h } from "../dom.js";
import { NAME, field, inlineForm, input, select } from "../parts/forms.js";
import { note, panel } from "../parts/layout.js";
import { hasWholeSite, session } from "../session.js";
import { ReplaceQuestion } from "../settings/replace-question.js";
import { followWork, progressBar } from "./progress.js";

const STAGES = { sending: "Sending the files…", working: "Reading the files…", done: "Stored" };
const LOST =
  "The connection was lost. Either the whole sensor was made or nothing was, so it is safe to press Go live again.";

/** `busy(true)` runs while the request does, and `made({sensor, imports})` after it. */
export function goLiveStep(signal, upload, settings, remedies, { busy, made }) {
  const attemptOf = attempts();
  const progress = h("div");
  const question = new ReplaceQuestion();

  async function goLive({ sensor, asset }) {
    const bar = progressBar("Going live", STAGES);
    const head = `${JSON.stringify({ ...settings, asset: asset || null })}\n`;
    const exclusions = remedies.periodsFor(settings);
    const extras = new Blob(exclusions.length ? [JSON.stringify({ exclusions })] : []);
    const body = new Blob([head, ...upload.parts.toSpliced(1, 0, extras)]);
    const remedied = { extras_bytes: extras.size, result_shift: remedies.shift };
    const query = { ...upload.query, ...question.options, ...remedied, file_name: upload.name };
    const request = { query, body, signal, attempt: attemptOf([sensor, asset, query]) };
    fill(progress, bar.element);
    busy(true);
    try {
      made(await followWork(sensorPath(sensor), request, bar.advance));
      session.identity.unmade &&= session.identity.unmade.filter((one) => one !== sensor);
    } catch (problem) {
      if (problem.field === "replace") {
        question.ask(problem.message);
        throw new Problem("Nothing was made. Name another asset, or answer the question below.");
      }
      if (problem.status && ![502, 504].includes(problem.status)) throw problem;
      throw new Problem(LOST);
    } finally {
      busy(false);
      fill(progress);
    }
  }

  const name = hasWholeSite()
    ? input("sensor", { value: stem(upload.name), required: true, size: 32, ...NAME })
    : select("sensor", session.identity.unmade ?? [], { required: true });
  const assetName = input("asset", { placeholder: "optional", size: 32, ...NAME });
  assetName.oninput = () => question.withdraw();
  const fields = [field("Sensor name", name), field("Asset", assetName)];
  const entry = inlineForm(fields, "Go live", goLive);
  return panel("4. Go live", [
    entry,
    question.element,
    progress,
    note(
      "This makes the sensor with the settings and exclusions that were tested, imports the files and trains on them. If anything fails, nothing is made. Sensors that name the same asset share its samples and its time zone.",
    ),
  ]);
}

export const stem = (fileName) => fileName.replace(/\.\w+$/, "");
