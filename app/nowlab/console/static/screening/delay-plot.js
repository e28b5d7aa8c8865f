// @ts-check
// The lab's results against one tag, at the delay at which that tag says the most about them.

import { axis, BOTTOM, grid, LEFT, plot, RIGHT, TOP, ticks } from "../charts/plot.js";
import { fill, h, svg } from "../dom.js";
import { duration, titled } from "../format.js";

/** @param {import("./types.js").Screening} screening */
export function delayPlot({ target, plots: { tags, paired, unit } }) {
  const offered = tags.filter(({ delayed }) => delayed.some((one) => one !== null));
  const choice = h("select", { "aria-label": "Lab against", onchange: draw });
  fill(choice, ...offered.map(({ name }) => h("option", { value: name }, name)));
  const figure = h("div");

  function draw() {
    const { name, unit: own, delay, delayed } = offered[choice.selectedIndex];
    const rows = [...delayed.keys()].filter((row) => delayed[row] !== null);
    const x = axis(
      rows.map((row) => delayed[row]),
      LEFT,
      RIGHT,
    );
    const y = axis(
      rows.map((row) => paired[row]),
      BOTTOM,
      TOP,
    );
    const side = delay < 0 ? "after the stated time" : "before the sample";
    const when = delay ? `${duration(Math.abs(delay))} ${side}` : "at the sample";
    const dots = rows.map((row) =>
      svg("circle", { cx: x.at(delayed[row]), cy: y.at(paired[row]), r: 2 }),
    );
    const frame = grid(y, ticks(x), `${titled(name, own)}, ${when}`, titled(target, unit));
    fill(figure, plot(`${target} against ${name}`, frame, dots));
  }

  /** @param {string} name */
  function show(name) {
    if (!offered.some((one) => one.name === name)) return;
    choice.value = name;
    draw();
  }

  if (!offered.length) return { element: h("div"), show };
  draw();
  const caption = h(
    "p",
    { class: "note" },
    "Each tag is read at the delay that fits the lab best.",
  );
  return { element: h("div", h("label", "Lab against ", choice), figure, caption), show };
}
