// What is done with a sensor as a whole: import, files, rename, copy and delete.

import { Problem, call, get, post, sensorPath } from "../api.js";
import { NEW } from "../conditions.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { ask, askToDestroy } from "../parts/dialogs.js";
import { button, note } from "../parts/layout.js";
import { OVERVIEW, sensorLink } from "../routes.js";
import { hasWholeSite } from "../session.js";
import { discardAll, mayLeave } from "../unsaved.js";
import { asTag, nameField, textField } from "../parts/fields.js";
import { loadButton, saveButton } from "./files.js";
import { importButton } from "./import.js";
import { review } from "./review.js";

export function sensorActions(sensor) {
  const path = sensorPath(sensor.name);
  return [
    importButton(path, sensor.timezone),
    saveButton("Save as a file", path, `${sensor.name}.json`),
    loadButton("Load a file", path, "It replaces all settings of this sensor."),
    hasWholeSite() && button("Rename…", () => mayLeave() && rename(sensor)),
    hasWholeSite() && button("Copy…", () => copy(sensor)),
    button("Delete…", () => remove(sensor)),
  ];
}

function rename(sensor) {
  const effect = note(
    "Its history, models and keys go with it. Gateways, connectors and lab systems that name it fail until they use the new name.",
  );
  ask(
    `Rename ${sensor.name}`,
    [nameField("New name", sensor.name), effect],
    "Rename",
    async ({ name }) => {
      await post(sensorPath(sensor.name, "/rename"), { name }, { basedOn: sensor.digest });
      discardAll();
      location.hash = sensorLink(name, "settings");
    },
  );
}

function copy(sensor) {
  const addressed = sensor.inputs.map(asTag).some((tag) => tag.address);
  const content = [
    nameField("Name of the copy"),
    textField("Asset", "asset", sensor.asset, { placeholder: "samples of its own" }),
    note(
      "The copy has the saved settings, and its asset's samples. It has no lab results or models.",
    ),
    addressed && note("It keeps the inputs' addresses. For other equipment, change them."),
  ];
  ask(`Copy ${sensor.name}`, content, "Review changes…", async ({ name, asset }) => {
    const body = { ...(await get(sensorPath(sensor.name))), asset: asset || null };
    const { assets } = await get("assets");
    body.timezone = assets.find((one) => one.name === asset)?.timezone ?? body.timezone;
    const open = () => (location.hash = sensorLink(name, "settings"));
    const unchanged = await review(sensorPath(name), { body, basedOn: NEW }, open).catch(
      (problem) => {
        throw problem.field === "based_on" ? new Problem(problem.message, 409, "name") : problem;
      },
    );
    if (unchanged) throw new Problem("A sensor has this name already.", 0, "name");
  });
}

async function remove({ name }) {
  const { asset, counts, etag } = await get(sensorPath(name));
  const samples = asset ? "" : `its ${plural(counts.samples, "sample")}, `;
  const content = [
    h(
      "p",
      `This deletes ${samples}its ${plural(counts.labels, "lab result")}, its estimates and its models for good.`,
    ),
    note(
      asset && `The asset ${asset} keeps its samples. `,
      "A key for only this sensor is revoked.",
    ),
  ];
  askToDestroy(`Delete ${name}?`, content, "Delete", name, async () => {
    await call("DELETE", sensorPath(name), { basedOn: etag });
    discardAll();
    location.hash = OVERVIEW;
  });
}
