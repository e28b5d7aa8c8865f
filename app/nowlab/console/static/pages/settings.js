// The settings' tab: change a sensor, give it more history, or rename, copy or delete it.

import { assetPath, get, sensorPath } from "../api.js";
import { h } from "../dom.js";
import { loaded } from "../parts/loading.js";
import { coversAssetOf, mayChange } from "../session.js";
import { asTag } from "../parts/fields.js";
import { importList } from "../settings/import-list.js";
import { misdatedPanel } from "../settings/misdated.js";
import { samplePointPart } from "../settings/sample-point.js";
import { sensorActions } from "../settings/sensor-actions.js";
import { labPart, modelPart, runningPart, samplesPart } from "../settings/sensor-parts.js";
import { settingsForm } from "../settings/settings-form.js";
import { analyserDetails, inputDetails } from "../settings/tag-details.js";
import { tagList } from "../settings/tag-list.js";
import { targetPart } from "../settings/target.js";

export function settingsTab(signal, { name }) {
  const path = sensorPath(name);
  return loaded(get(path, {}, signal), (sensor) => [
    mayChange() && h("div", { class: "tools" }, sensorActions(sensor)),
    settingsForm(path, sensor, (check) => parts(sensor, check)),
    importList(signal, { sensor: name }, sensor.timezone),
    misdatedPanel(signal, path, sensor),
  ]);
}

function parts(sensor, check) {
  const known = sensor.asset && coversAssetOf(sensor.name) ? tagsOf(sensor.asset) : null;
  const inputs = { title: "Inputs", noun: "an input", key: "inputs", renames: "rename_input" };
  const analysers = {
    title: "Analysers",
    noun: "an analyser",
    key: "analysers",
    renames: "rename_input",
  };
  const hint = "A tag that holds an analyser's last reading of the target. The lab calibrates it.";
  return [
    tagList(check, { ...inputs, tags: sensor.inputs, details: inputDetails, known }),
    targetPart(sensor),
    labPart(sensor),
    runningPart(sensor),
    samplePointPart(sensor),
    tagList(check, {
      ...analysers,
      tags: sensor.analysers ?? [],
      details: analyserDetails,
      hint,
      known,
    }),
    modelPart(sensor),
    samplesPart(sensor),
  ];
}

/** Only suggestions, so a failure is no matter. */
function tagsOf(asset) {
  return get(assetPath(asset)).then(
    ({ tags }) => tags.map((tag) => asTag(tag).name),
    () => [],
  );
}
