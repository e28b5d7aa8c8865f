// A form's choice among the methods that the service has installed.

import { get } from "../api.js";
import { h } from "../dom.js";
import { field, select } from "./forms.js";
import { failure } from "./layout.js";

/**
 * It offers the methods that pass `offered`, and starts at the one named `first`, else the default.
 * `chosen(method)` runs at the start and on each change. Until the list has come, it is not valid.
 */
export function methodField({ offered = (_method) => true, first = null, chosen = () => {} }) {
  const control = select("method", [], { required: true });
  const element = field("Method", control);

  function offer({ methods }) {
    const shown = methods.filter(offered);
    const option = ({ name, title }) =>
      h("option", { value: name, selected: name === first }, `${name}: ${title}`);
    control.append(...shown.map(option));
    control.onchange = () => chosen(shown[control.selectedIndex]);
    control.onchange();
  }

  get("methods").then(offer, (problem) => element.append(failure(problem)));
  return element;
}
