// Long work that the service reports on while it runs.

import { Problem, lines, send } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";

/** The last event of a request. `advance(event)` gets the others. A lost answer has status 0. */
export async function followWork(path, request, advance) {
  const response = await send(request.method ?? "POST", path, request).finally(() =>
    request.signal.throwIfAborted(),
  );
  let last = null;
  try {
    for await (const event of lines(response)) {
      if (["working", "progress"].includes(event.event)) advance(event);
      else last ??= event;
    }
  } catch {
    // The connection broke, which matters only if the outcome had not come.
  }
  request.signal.throwIfAborted();
  if (last?.event === "done") return last;
  if (last) throw new Problem(last.detail, last.status, last.field);
  throw new Problem("The connection ended before the work did.");
}

/** It says `sending` until the service answers, then `working`, then how many samples are `done`. */
export function progressBar(label, { sending, working, done }) {
  const [bar, stage] = [h("progress", { "aria-label": label }), h("span", sending ?? working)];
  function advance(event) {
    if (event.event === "progress") {
      Object.assign(bar, { max: event.total, value: event.done });
      fill(stage, `${done} ${count(event.done)} of ${count(event.total)} samples`);
    } else if (!bar.hasAttribute("value")) fill(stage, working);
  }
  return { element: h("div", { class: "progress" }, bar, stage), advance };
}
