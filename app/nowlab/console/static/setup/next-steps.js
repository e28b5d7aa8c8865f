// What is left once a sensor is made: a gateway, and its key.

import { assetPath, get, post, sensorPath } from "../api.js";
import { attempts } from "../conditions.js";
import { fill, h } from "../dom.js";
import { plural } from "../format.js";
import { field, inlineForm, input } from "../parts/forms.js";
import { advice, note, panel, secret } from "../parts/layout.js";
import { sensorLink } from "../routes.js";
import { hasWholeSite } from "../session.js";
import { importWarnings } from "../settings/import.js";

export function nextSteps({ sensor: { name: sensor, asset, counts }, imports }) {
  const stored = `${plural(counts.samples, "sample")} and ${plural(counts.labels, "lab result")}`;
  return panel(`${sensor} is set up`, [
    h(
      "p",
      { class: "verdict" },
      `It has ${stored}. `,
      h("a", { href: sensorLink(sensor) }, "Open the sensor"),
    ),
    advice(imports.flatMap(importWarnings)),
    h("p", "It estimates once a gateway sends it readings, each in place of a null:"),
    exampleRequest(sensor, asset),
    asset && note(`The gateway's key must cover every sensor of the asset ${asset}.`),
    hasWholeSite() && gatewayKey(sensor, asset),
  ]);
}

/** A stored sample names every tag that it reads, also those of its formulas. */
function exampleRequest(sensor, asset) {
  const example = h("pre");
  function write({ samples }) {
    const values = Object.fromEntries(Object.keys(samples[0]?.values ?? {}).map((tag) => [tag, null]));
    const body = JSON.stringify(asset ? { asset, values } : { sensor, values });
    fill(example, `POST ${new URL("predict", location.href)}\nAuthorization: Bearer KEY\n\n${body}`);
  }
  get(sensorPath(sensor, "/samples"), { limit: 1 }).then(write, () => write({ samples: [] }));
  return example;
}

/** The key takes the form's place, so that nothing is left that could erase it. */
function gatewayKey(sensor, asset) {
  const name = input("name", { value: `${sensor.slice(0, 90)}-gateway`, required: true });
  const attemptOf = attempts();
  const entry = inlineForm(field("Key name", name), "Make a gateway key", async (values) => {
    const sensors = asset ? (await get(assetPath(asset))).sensors : [sensor];
    const body = { name: values.name, role: "gateway", sensors };
    const { key } = await post("keys", body, { attempt: attemptOf(body) });
    const good = `The key ${values.name} is shown only now, and is good only for ${sensors.join(", ")}:`;
    fill(place, secret(good, key));
  });
  const place = h("div", { role: "status" }, entry);
  return place;
}
