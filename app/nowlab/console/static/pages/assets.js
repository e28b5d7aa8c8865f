// The assets, and one asset's tags, sensors and settings.

import { assetPath, call, get } from "../api.js";
import { NEW } from "../conditions.js";
import { fill, h } from "../dom.js";
import { NONE, count, plural, stamp } from "../format.js";
import { ask, askToDestroy } from "../parts/dialogs.js";
import { button, empty, note, panel, quiet } from "../parts/layout.js";
import { loaded } from "../parts/loading.js";
import { table } from "../parts/table.js";
import { zoneField } from "../parts/zone-field.js";
import { ASSETS, assetLink, reopen, sensorLink } from "../routes.js";
import { hasWholeSite, isAdmin } from "../session.js";
import { nameField } from "../parts/fields.js";
import { loadButton, saveButton } from "../settings/files.js";
import { importButton } from "../settings/import.js";
import { importList } from "../settings/import-list.js";
import { misdatedPanel } from "../settings/misdated.js";
import { samplesPart } from "../settings/sensor-parts.js";
import { settingsForm } from "../settings/settings-form.js";
import { assetTagDetails } from "../settings/tag-details.js";
import { tagList } from "../settings/tag-list.js";
import { addSensorButton } from "../setup/add-sensor.js";
import { nextSteps } from "../setup/next-steps.js";
import { discardAll, hasUnsaved } from "../unsaved.js";

const COLUMNS = [
  ["Asset", ({ name }) => h("a", { href: assetLink(name) }, name), "name"],
  ["Sensors", sensorLinks, "wide"],
  ["Tags", ({ tags }) => count(tags.length), "number"],
  ["Samples", ({ counts }) => count(counts.samples), "number"],
  ["Last sample", lastSample, "time"],
];

export function assetsPage(signal) {
  const effect = "Its assets and sensors get exactly its settings. Nothing is deleted.";
  const tools = hasWholeSite() && [
    saveButton("Save the site's settings", "site", "site.json"),
    isAdmin() && [loadButton("Load a site file", "site", effect), button("New asset…", create)],
  ];
  const none = hasWholeSite()
    ? "No assets yet. An asset is equipment whose samples several sensors share."
    : "This key opens no asset. That takes a key for all the sensors on one.";
  const title = hasWholeSite() ? "All assets" : "This key's assets";
  return [
    h("div", { class: "title" }, h("h1", "Assets")),
    loaded(get("assets", {}, signal), ({ assets }) =>
      panel(title, assets.length ? table(COLUMNS, assets) : empty(none), tools),
    ),
  ];
}

export function assetPage(signal, name) {
  const path = assetPath(name);
  const tags = { title: "Tags", noun: "a tag", key: "tags", renames: "rename_tag", keeps: true };
  const hint = "A tag goes only with the undo of its import. A new name takes its history and its sensors along.";
  const [outcome, body] = [h("div", { class: "slot" }), h("div")];
  const show = () => fill(body, loaded(get(path, {}, signal), parts));
  const made = (report) => {
    fill(outcome, nextSteps(report));
    if (!hasUnsaved(body)) show();
  };
  show();
  return [
    h("div", { class: "title" }, h("h1", name), quiet("Asset")),
    h("div", { class: "stack" }, outcome, body),
  ];

  function parts(asset) {
    return [
      panel(
        "Sensors",
        contents(asset),
        isAdmin() && [
          hasWholeSite() && asset.counts.samples > 0 && addSensorButton(asset, made),
          importButton(path, asset.timezone, reopen),
          hasWholeSite() && button("Delete the asset…", () => remove(asset)),
        ],
      ),
      settingsForm(path, asset, (check) => [
        tagList(check, { ...tags, tags: asset.tags, details: assetTagDetails, hint }),
        samplesPart(asset),
      ]),
      importList(signal, { asset: name }, asset.timezone, reopen),
      misdatedPanel(signal, path, asset),
    ];
  }
}

function contents(asset) {
  const last = asset.last_sample ? `, the last at ${lastSample(asset)}` : "";
  return [
    h("p", asset.sensors.length ? sensorLinks(asset) : "No sensor reads it yet."),
    note(`It holds ${plural(asset.counts.samples, "sample")}${last}.`),
  ];
}

function sensorLinks({ sensors }) {
  return sensors.map((name, at) => [at > 0 && ", ", h("a", { href: sensorLink(name) }, name)]);
}

function lastSample({ last_sample: last, timezone }) {
  return last ? stamp(last, timezone) : NONE;
}

function create() {
  const fields = [nameField("Name"), zoneField("Time zone")];
  ask("New asset", fields, "Make", async ({ name, timezone }) => {
    await call("PUT", assetPath(name), { body: { timezone }, basedOn: NEW });
    location.hash = assetLink(name);
  });
}

function remove({ name, sensors, counts, digest }) {
  const effect = sensors.length
    ? `Delete its sensors first: ${sensors.join(", ")}.`
    : `This deletes its ${plural(counts.samples, "sample")} for good.`;
  askToDestroy(`Delete ${name}?`, h("p", effect), "Delete", name, async () => {
    await call("DELETE", assetPath(name), { basedOn: digest });
    discardAll();
    location.hash = ASSETS;
  });
}
