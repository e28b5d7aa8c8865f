// A form's choice of a time zone.

import { h } from "../dom.js";
import { field, input } from "./forms.js";

const OWN = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Its control is named "timezone", and starts at `value`, or else at the browser's zone. */
export function zoneField(label, value = OWN, hint = null) {
  const zones = ["UTC", ...Intl.supportedValuesOf("timeZone")].map((one) =>
    h("option", { value: one }),
  );
  const element = field(label, input("timezone", { value, list: "zones" }), hint);
  element.append(h("datalist", { id: "zones" }, zones));
  return element;
}
