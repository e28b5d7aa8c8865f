// A part of a page that waits for one answer.

import { fill, h } from "../dom.js";
import { empty, failure } from "./layout.js";

export function loaded(request, show) {
  const element = h("div", { class: "stack" }, empty("Loading…"));
  request.then(
    (answer) => fill(element, show(answer)),
    (problem) => fill(element, failure(problem)),
  );
  return element;
}
