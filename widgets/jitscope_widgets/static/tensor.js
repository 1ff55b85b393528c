// The section for an array: a histogram, and a heat map of one slice.

import { clamp, element, named, svgElement } from "./dom.js";

const FEW_LINES = 4; // so many rows or columns of numbers show from the first, wherever the click was
const ODD_COLOURS = { 126: [255, 0, 255, 255], 127: [255, 204, 0, 255] }; // for NAN_CELL and INF_CELL of values.py
const heatColour = (cell) => ODD_COLOURS[cell] ?? [...(cell < 0 ? [40, 110, 220] : [220, 70, 50]), 2.55 * Math.abs(cell)];
const HEAT_PIXELS = new Uint32Array(Uint8ClampedArray.from([...Int8Array.from(Array(256).keys())].flatMap(heatColour)).buffer); // by a cell's byte

export function tensorSection(section, send) {
  const { histogram, range, sheet, leading, index, numbers } = section;
  const caption = (...children) => element("figcaption", { class: "js-muted" }, ...children);
  const spread = element("figure", {}, histogramOf(histogram), caption(range.map((end) => element("span", {}, end))));
  if (!section.heat) return element("div", { class: "js-tensor js-alone" }, spread);
  const peek = (changes) => send(named("peek", changes));
  const pickers = leading.map((size, axis) =>
    indexField(`Index on axis ${axis}`, index[axis], size, (at) => peek({ along: index.with(axis, at) })),
  );
  const toggle = element(
    "button",
    { class: "js-link", onclick: () => peek({ corner: numbers ? null : [0, 0] }) },
    numbers ? "hide numbers" : "numbers",
  );
  return element(
    "div",
    { class: "js-tensor" },
    spread,
    element("figure", {}, heatMapOf(section, peek), caption(element("span", {}, sheet.join(" × ")), toggle)),
    pickers.length ? element("div", { class: "js-slice js-muted" }, "slice [", pickers, ":, :]") : null,
  );
}

/** Inside a notebook, Enter raises no change event. */
export function indexField(name, value, size, choose) {
  const take = ({ target }) => choose(Math.trunc(target.valueAsNumber) || 0);
  return element("input", {
    type: "number",
    min: 0,
    max: size - 1,
    value,
    disabled: size === 1,
    "aria-label": name,
    onchange: take,
    onkeydown: (event) => event.key === "Enter" && take(event),
  });
}

export function histogramOf(counts) {
  const most = Math.max(1, ...counts);
  const bars = counts.map((count, at) => (count ? `M${at + 0.08} 1h0.84v-${Math.max(0.03, count / most)}h-0.84z` : ""));
  return svgElement(
    "svg",
    { viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": "Histogram" },
    svgElement("path", { d: bars.join("") }),
  );
}

function heatMapOf({ heat, sheet }, peek) {
  return heatCanvas(heat, "Heat map", (shares) =>
    peek({ corner: shares.map((share, axis) => (sheet[axis] > FEW_LINES ? Math.floor(share * sheet[axis]) : 0)) }),
  );
}

/** `choose` is given where a click was, as shares of the height and of the width. */
export function heatCanvas(heat, name, choose) {
  const canvas = element("canvas", {
    width: heat.shape[1],
    height: heat.shape[0],
    role: "img",
    "aria-label": name,
    title: "Red is positive, blue negative, magenta NaN and yellow infinite. Click for the numbers there.",
    onclick: ({ offsetX, offsetY, target }) => choose([offsetY / target.clientHeight, offsetX / target.clientWidth]),
  });
  queueMicrotask(() => drawHeat(canvas.heir ?? canvas, heat)); // a context takes long to make, so the old one is used
  return canvas;
}

function drawHeat(canvas, heat) {
  const image = new ImageData(heat.shape[1], heat.shape[0]);
  const [pixels, cells] = [new Uint32Array(image.data.buffer), atob(heat.cells)];
  for (let at = 0; at < cells.length; at++) pixels[at] = HEAT_PIXELS[cells.charCodeAt(at)];
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0); // so it needs no layer of its own
}

/** A window of exact numbers, with fields and buttons that move it. Columns that would be cut are left out. */
export function numbersSection({ corner, sheet, cells }, send) {
  const wanted = [...corner]; // the answer to one move may come after the next
  const move = (axis, to) => {
    wanted[axis] = clamp(to, 0, sheet[axis] - 1);
    send(named("peek", { corner: [...wanted] }));
  };
  const head = ["", ...cells[0].map((_, at) => corner[1] + at)];
  const rows = [head, ...cells.map((row, at) => [corner[0] + at, ...row])].map((row, y) =>
    element("tr", {}, row.map((cell, x) => element("td", { class: x && y ? null : "js-muted" }, cell))),
  );
  const table = element("div", { class: "js-numbers" }, element("table", {}, rows));
  const spans = [cells.length, cells[0].length];
  new ResizeObserver(() => {
    for (spans[1] = cells[0].length; ; spans[1]--) {
      for (const row of rows) for (const [x, cell] of [...row.children].entries()) cell.hidden = x > spans[1];
      if (spans[1] === 1 || table.scrollWidth <= table.clientWidth) break;
    }
  }).observe(table);
  const pager = (noun, axis) => {
    const page = (name, face, way) =>
      element("button", { class: "js-link", "aria-label": `${name} ${noun}s`, onclick: () => move(axis, wanted[axis] + way * spans[axis]) }, face);
    const field = indexField(`First ${noun}`, corner[axis], sheet[axis], (at) => move(axis, at));
    return element("span", {}, `${noun} `, field, page("Previous", "◀▲"[1 - axis], -1), page("Next", "▶▼"[1 - axis], 1));
  };
  return [element("div", { class: "js-slice js-pagers js-muted" }, ["row", "column"].map(pager)), table];
}
