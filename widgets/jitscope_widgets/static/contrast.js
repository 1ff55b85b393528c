// Two values side by side. inspector/contrast.py makes the data.

import { element, named, spanElements, svgElement } from "./dom.js";
import { heatCanvas, indexField } from "./tensor.js";

export function contrastSection({ title, element: chosen, maps, plot, leading, index }, send) {
  const look = (changes) => send(named("contrast", changes));
  const figure = ({ name, caption }, picture) =>
    element(
      "figure",
      {},
      picture,
      element("figcaption", { title: `${name} ${caption}` }, element("span", {}, name), element("span", { class: "js-muted" }, caption)),
    );
  const pickers = leading.map((size, axis) =>
    indexField(`Index on axis ${axis} of both values`, index[axis], size, (at) => look({ along: index.with(axis, at) })),
  );
  return element(
    "div",
    { class: "js-contrast", role: "group", "aria-label": "The two values" },
    element(
      "div",
      { class: "js-contrast-head" },
      element("span", {}, spanElements(title, send)),
      pickers.length ? element("span", { class: "js-slice js-muted" }, "slice [", pickers, ":, :]") : null,
      element("span", {}, spanElements(chosen, send)),
    ),
    element(
      "div",
      { class: "js-contrast-figures" },
      maps.map((map) => figure(map, heatCanvas(map.heat, `Heat map: ${map.name}`, (near) => look({ near })))),
      plot ? figure(plot, scatterOf(plot)) : null,
    ),
  );
}

function scatterOf({ name, dots }) {
  return svgElement(
    "svg",
    { viewBox: "-0.03 -0.04 1.06 1.08", preserveAspectRatio: "none", role: "img", "aria-label": `Plot: ${name}` },
    svgElement("path", { class: "js-diagonal", d: "M0 1L1 0" }),
    svgElement("path", { class: "js-dots", d: dots.map(([x, y]) => `M${x} ${1 - y}h0.0001`).join("") }),
  );
}
