// Step 2: say which column the lab measures, and which ones the sensor may use.

import { h } from "../dom.js";
import { complain } from "../parts/complaints.js";
import { durationField, field, form, input, numberIn, select, valuesOf } from "../parts/forms.js";
import { button, note, panel } from "../parts/layout.js";
import { methodField } from "../parts/method-field.js";
import { row } from "../parts/fields.js";
import { InputChoice } from "./input-choice.js";
import { plantFields } from "./plant.js";
import { studyFields } from "./study-fields.js";

/** What the user has said so far. It outlasts a new reading of the files. */
export function newDraft() {
  return { values: {}, typedUnit: null, ticks: new Map(), plant: plantFields(), studies: studyFields() };
}

/**
 * `screen(refused, choice)` and `backtest` start that work, and hand its failure to `refused`.
 * The step's `apply(remedy)` enters a remedy, and its `submit()` runs the backtest.
 */
export function columnsStep(outline, draft, { changed, retargeted, screen, backtest }) {
  const inputs = new InputChoice(outline, draft.ticks);
  const targets = (outline.lab ?? outline).columns;
  const names = targets.map((one) => one.name);
  const target = select("target", [["", "Choose…"], ...names], { required: true });
  const unit = input("unit", { size: 8, oninput: () => (draft.typedUnit = unit.value) });
  const likely = outline.lab ? targets : targets.filter((one) => one.count && inputs.isSparse(one));
  if (names.includes(draft.values.target)) target.value = draft.values.target;
  else if (likely.length === 1) target.value = likely[0].name;

  function settleTarget() {
    unit.value = draft.typedUnit || (targets.find((one) => one.name === target.value)?.unit ?? "");
    inputs.settle(target.value);
    const offered = [...outline.categories, ...outline.columns].map((one) => one.name);
    draft.studies.offer(offered.filter((name) => name !== target.value));
  }
  target.onchange = () => (settleTarget(), draft.remedies.clear(), retargeted());
  settleTarget();

  const limit = (name) =>
    input(name, { size: 8, placeholder: "optional", value: draft.values[name] });
  const content = [
    row(
      field("Lab column", target),
      field("Unit", unit),
      field("Lowest possible", limit("low")),
      field("Highest possible", limit("high")),
      durationField("Lab delay", "lab_delay", {
        value: draft.values.lab_delay,
        required: true,
        hint: "From drawing to result.",
      }),
      methodField({
        offered: (one) => one.task === "regression" && !one.needs_source,
        first: draft.values.method,
      }),
    ),
    note(
      "Use only inputs that the plant reports live. Another lab value, or a copy of this one, would flatter the backtest.",
    ),
    inputs.element,
    draft.studies.element,
    draft.plant.element,
    draft.remedies.element,
  ];
  function choice(values) {
    const [chosen, settings] = [inputs.chosen(), draft.plant.read(values)];
    const read = [...inputs.ticked(), ...Object.values(settings.inputs).map((own) => ({ name: "", ...own }))];
    const periods = draft.remedies.periodsFor({ ...settings, inputs: read, target: values.target });
    return {
      target: values.target,
      unit: values.unit,
      lab_delay: values.lab_delay,
      method: values.method,
      low: numberIn(values, "low", "The lowest value"),
      high: numberIn(values, "high", "The highest value"),
      inputs: chosen,
      ...draft.studies.read(values),
      settings: JSON.stringify(settings),
      exclude: periods.map(({ start, end, tag }) => [start, end, tag].filter(Boolean).join("/")),
      result_shift: draft.remedies.shift,
    };
  }
  let screens = false;
  const run = (values) => (screens ? screen : backtest)(refused, choice(values));
  function submitToScreen() {
    screens = true;
    element.requestSubmit();
    screens = false;
  }
  const element = form(content, "Run backtest", run, button("Screen the data first", submitToScreen));

  function apply(remedy) {
    for (const [name, own] of Object.entries(remedy.inputs)) if (!own) draft.ticks.set(name, false);
    inputs.settle();
    draft.plant.apply(remedy);
    draft.remedies.add(remedy);
    element.dispatchEvent(new Event("input", { bubbles: true }));
  }
  function refused(problem) {
    const own = draft.plant.claim(problem);
    if (!own) return;
    changed();
    complain(element, element.querySelector(".outcome"), own);
  }
  element.oninput = () => {
    Object.assign(draft.values, valuesOf(element));
    changed();
  };
  const tick = (state) => () => {
    inputs.tickAll(state);
    changed();
  };
  const tools = h(
    "div",
    { class: "group" },
    button("Tick all", tick(true)),
    button("Tick none", tick(false)),
  );
  const submit = () => element.requestSubmit();
  return { element: panel("2. Target and inputs", element, tools), apply, submit };
}
