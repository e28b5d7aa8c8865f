// What the dialog of each kind of tag asks, beside its name.

import { h } from "../dom.js";
import { durationField, field, select } from "../parts/forms.js";
import { chosen, formulaField, rangeFields, rangeIn, row, textField } from "../parts/fields.js";

const KINDS = [
  ["number", "A measured number"],
  ["category", "Text, such as a grade"],
];
const CALCULATED = ["formula", "Calculated from other tags"];

export function inputDetails(tag) {
  const kind = chosen(
    select("kind", [...KINDS, CALCULATED]),
    tag.formula ? "formula" : kindOf(tag),
  );
  const formula = formulaField("Formula", "formula", tag.formula, "reflux / feed");
  const numeric = row(unitField(tag), rangeFields(["Lowest", "Highest"], "limits", tag.limits));
  const gateway = gatewayFields(tag);
  kind.onchange = () => {
    formula.hidden = kind.value !== "formula";
    formula.querySelector("input").required = !formula.hidden;
    numeric.hidden = kind.value === "category";
    gateway.hidden = kind.value === "formula";
  };
  kind.onchange();
  return {
    element: [field("It is", kind), formula, numeric, gateway],
    read: (values) => ({
      kind: kindIn(values),
      formula: formula.hidden ? null : values.formula,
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
const kindIn = ({ kind }) => (kind === "category" ? kind : null);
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
