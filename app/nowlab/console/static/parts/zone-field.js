// A form's choice of a time zone.

import { field, input, suggestions } from "./forms.js";

const OWN = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Its control is named "timezone", and starts at `value`, or else at the browser's zone. */
export function zoneField(label, value = OWN, hint = null) {
  const zones = ["UTC", ...Intl.supportedValuesOf("timeZone")];
  const element = field(label, input("timezone", { value, list: "zones" }), hint);
  element.append(suggestions("zones", zones));
  return element;
}
