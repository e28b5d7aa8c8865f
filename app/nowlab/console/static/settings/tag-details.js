// What the dialog of each kind of tag asks, beside its name.

import { h } from "../dom.js";
import { durationField, field, select } from "../parts/forms.js";
import { chosen, formulaField, rangeFields, rangeIn, row, textField } from "../parts/fields.js";

const KINDS = [
  ["number", "A measured number"],
  ["category", "Text, such as a grade"],
];
const CALCULATED = ["formula", "Calculated from other tags"];
const SPECTRUM = ["spectrum", "A spectrum"];
const FED = ["sensor", "Another sensor's estimate"];

export function inputDetails(tag) {
  const kind = chosen(
    select("kind", [...KINDS, SPECTRUM, CALCULATED, FED]),
    tag.formula ? "formula" : tag.sensor ? "sensor" : kindOf(tag),
  );
  const formula = formulaField("Formula", "formula", tag.formula, "reflux / feed");
  const upstream = textField("Sensor", "sensor", tag.sensor, {}, "It must be on the same asset.");
  const numeric = row(unitField(tag), rangeFields(["Lowest", "Highest"], "limits", tag.limits));
  const gateway = gatewayFields(tag);
  const listed = [tag.channels ?? []].flat().join("; ");
  const hint = "How many it has, or the names of its columns with semicolons between them.";
  const channels = textField("Channels", "channels", listed, {}, hint);
  kind.onchange = () => {
    formula.hidden = kind.value !== "formula";
    formula.querySelector("input").required = !formula.hidden;
    channels.hidden = kind.value !== "spectrum";
    numeric.hidden = kind.value === "category" || !channels.hidden;
    upstream.hidden = kind.value !== "sensor";
    upstream.querySelector("input").required = !upstream.hidden;
    gateway.hidden = !(formula.hidden && channels.hidden && upstream.hidden);
  };
  kind.onchange();
  return {
    element: [field("It is", kind), formula, channels, upstream, numeric, gateway],
    read: (values) => ({
      kind: kindIn(values),
      channels: channels.hidden ? null : channelsIn(values.channels),
      formula: formula.hidden ? null : values.formula,
      sensor: upstream.hidden ? null : values.sensor,
      unit: numeric.hidden ? "" : values.unit,
      limits: numeric.hidden ? [null, null] : rangeIn(values, "limits"),
      ...gatewayIn(gateway.hidden ? {} : values),
    }),
  };
}

export function analyserDetails(tag) {
  const hint = "From its sample to its reading. If empty, it is learned.";
  return {
    element: [durationField("Delay", "delay", { value: tag.delay, hint }), gatewayFields(tag)],
    read: (values) => ({ delay: values.delay || null, ...gatewayIn(values) }),
  };
}

export function assetTagDetails(tag) {
  const kind = field("It is", chosen(select("kind", KINDS), kindOf(tag)));
  return {
    element: [row(kind, unitField(tag)), gatewayFields(tag)],
    read: (values) => ({ kind: kindIn(values), unit: values.unit, ...gatewayIn(values) }),
  };
}

const kindOf = (tag) => tag.kind ?? "number";
const kindIn = ({ kind }) => (["category", "spectrum"].includes(kind) ? kind : null);
const channelsIn = (text) =>
  /^\d+$/.test(text) ? Number(text) : text.split(";").map((name) => name.trim());
const unitField = (tag) => textField("Unit", "unit", tag.unit, { size: 7 });
const gatewayIn = ({ address, hold }) => ({ address: address || null, hold: hold || null });

function gatewayFields({ address, hold }) {
  return h(
    "details",
    { open: Boolean(address || hold) },
    h("summary", "At the gateway"),
    textField("Address", "address", address, {}, "Its id there, if that is not its name."),
    durationField("Hold", "hold", { value: hold, hint: "How long a report of it stands." }),
  );
}
