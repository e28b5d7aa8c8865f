// What the charts over time share: axes in the plant's zone, a readout, and choosing by a drag.

import { fill, h } from "../dom.js";
import { decimals, fixed, seconds, stamp } from "../format.js";
import uPlot from "../vendor/uPlot.esm.js";

const FONT = '11px system-ui, "Segoe UI", "Liberation Sans", sans-serif';
const OVERHANG = 26; // pixels that a date needs beyond the right margin
const SHORTEST_DRAG = 6; // pixels

export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Steps such as 0.25 need one digit more than 0.2 does. */
const placesOf = (step) => decimals(step, step.toExponential(1).startsWith("2.5") ? 2 : 1);

/** A subclass has `paint(pen)` and `describe(time, reach)`, and calls `present` with each new trend. */
export class TimeChart {
  #readout = h("span", { class: "readout" });
  #box = h("div");
  #extent = { x: [0, 1], y: null };
  #dragging = false;
  #pointer = null; // pixels from the plot's left edge
  #plot;
  #observer;
  #removed = new AbortController();

  constructor(signal, { title, zone, height, timeAxis, onselect }) {
    this.zone = zone;
    this.element = h(
      "figure",
      { class: "chart" },
      h("figcaption", h("strong", title), this.#readout),
      this.#box,
    );
    this.#plot = new uPlot(this.#options(height, timeAxis), [[], []], this.#box);
    this.#observer = new ResizeObserver(
      ([
        {
          contentRect: { width },
        },
      ]) => {
        if (width) requestAnimationFrame(() => this.#plot.setSize({ width, height }));
      },
    );
    this.#observer.observe(this.#box);
    this.#watchPointer();
    if (onselect) this.#watchDrags(onselect);
    signal.addEventListener("abort", () => this.remove());
  }

  remove() {
    this.#removed.abort();
    this.#observer.disconnect();
    this.#plot.destroy();
    this.element.remove();
  }

  /** `values` are all that must fit. */
  present(trend, values) {
    if (this.#dragging) return; // the time under the pointer must not move
    const known = values.filter((value) => value !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const margin = 0.12 * (high - low) || 0.05 * Math.abs(high) || 1;
    const x = [seconds(trend.start), seconds(trend.end)];
    this.#extent = { x, y: known.length ? [low - margin, high + margin] : null };
    this.#plot.setData([x, this.#extent.y ?? [0, 1]]);
    queueMicrotask(() => this.reread()); // once the plot has its new scale
  }

  /** Write the readout again, since more is known. */
  reread() {
    const [plot, left] = [this.#plot, this.#pointer];
    const reach = Math.abs(plot.posToVal(8, "x") - plot.posToVal(0, "x"));
    const facts = left === null ? [] : this.describe(plot.posToVal(left, "x"), reach);
    fill(this.#readout, facts.length > 0 && facts.filter(Boolean).join(" · "));
  }

  #options(height, timeAxis) {
    const look = {
      font: FONT,
      stroke: colour("quiet"),
      grid: { stroke: colour("grid"), width: 1 },
      ticks: { show: false },
    };
    const numbers = (_plot, values, _axis, _space, step) =>
      values.map((value) => (this.#extent.y ? fixed(value, placesOf(step)) : ""));
    return {
      width: 600,
      height,
      padding: [4, 12, timeAxis ? 0 : 4, 0],
      legend: { show: false },
      cursor: {
        y: false,
        points: { show: false },
        drag: { x: false },
        bind: { mousedown: () => null, dblclick: () => null },
      },
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), this.zone),
      scales: { x: { range: () => this.#extent.x }, y: { range: () => this.#extent.y ?? [0, 1] } },
      series: [{}, { paths: () => null, points: { show: false } }],
      axes: [
        {
          ...look,
          space: 90,
          size: timeAxis ? 36 : 0,
          values: (...given) => (timeAxis ? this.#timeLabels(...given) : []),
        },
        { ...look, space: timeAxis ? 28 : 16, size: 62, values: numbers },
      ],
      hooks: { draw: [(plot) => this.#paint(plot)] },
    };
  }

  #timeLabels(plot, times, _axis, _space, step) {
    const [start, end] = this.#extent.x;
    const lastWhole = end - ((end - start) * OVERHANG) / plot.width;
    const stamps = times.map((time) => stamp(time, this.zone));
    return stamps.map((text, index) => {
      if (times[index] > lastWhole) return "";
      const date = text.slice(0, 10);
      if (step >= 86400) return date;
      const clock = text.slice(11, step < 60 ? 19 : 16);
      return stamps[index - 1]?.startsWith(date) ? clock : `${clock}\n${date}`;
    });
  }

  /** Marks are drawn in CSS pixels, from the plot's top left corner. */
  #paint(plot) {
    const { ctx: canvas, bbox } = plot;
    const [width, height] = [bbox.width / uPlot.pxRatio, bbox.height / uPlot.pxRatio];
    canvas.save();
    canvas.translate(bbox.left, bbox.top);
    canvas.scale(uPlot.pxRatio, uPlot.pxRatio);
    canvas.beginPath();
    canvas.rect(-4, 0, width + 8, height);
    canvas.clip();
    Object.assign(canvas, {
      font: FONT,
      textAlign: "left",
      textBaseline: "top",
      lineJoin: "round",
      lineCap: "round",
    });
    this.paint({
      canvas,
      width,
      height,
      x: (time) => plot.valToPos(time, "x"),
      y: (value) => plot.valToPos(value, "y"),
    });
    canvas.restore();
  }

  /** What a finger has tapped stays, until it taps elsewhere. */
  #watchPointer() {
    const { over } = this.#plot;
    const point = (left) => ((this.#pointer = left), this.reread());
    const follow = (event) => point(event.clientX - over.getBoundingClientRect().left);
    over.addEventListener("pointermove", follow);
    over.addEventListener("pointerdown", follow);
    over.addEventListener("pointercancel", () => point(null));
    over.addEventListener("pointerleave", (event) => event.pointerType === "touch" || point(null));
    const elsewhere = ({ target }) => over.contains(target) || point(null);
    document.addEventListener("pointerdown", elsewhere, { signal: this.#removed.signal });
  }

  /** By pointer events, which a finger sends too. */
  #watchDrags(onselect) {
    const plot = this.#plot;
    const place = (event) =>
      Math.min(
        Math.max(event.clientX - plot.over.getBoundingClientRect().left, 0),
        plot.over.clientWidth,
      );
    const shade = (left, width) =>
      plot.setSelect({ left, width, top: 0, height: plot.over.clientHeight }, false);
    let from;
    plot.over.onpointerdown = (event) => {
      if (event.button) return;
      [from, this.#dragging] = [place(event), true];
      plot.over.setPointerCapture(event.pointerId);
    };
    plot.over.onpointermove = (event) => {
      if (this.#dragging) shade(Math.min(from, place(event)), Math.abs(place(event) - from));
    };
    plot.over.onpointerup = plot.over.onpointercancel = (event) => {
      const { left, width } = plot.select;
      const chosen = this.#dragging && event.type === "pointerup" && width >= SHORTEST_DRAG;
      this.#dragging = false;
      shade(0, 0);
      if (chosen) onselect(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
    };
  }
}
