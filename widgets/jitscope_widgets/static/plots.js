// The sections of the precision view: a histogram with a range on it, the curve, and the repair under it.

import { element, spanElements, svgElement } from "./dom.js";
import { fieldSection } from "./forms.js";
import { histogramOf } from "./tensor.js";

const share = (part) => `${100 * part}%`;

/** `held` is the range that can be represented, in shares of the width. What lies outside it is shaded. */
export function rangeSection({ histogram, range, held, caption }) {
  const outside = held ? [[0, held[0]], [held[1], 1]].filter(([from, to]) => to > from) : [];
  const shades = outside.map(([from, to]) =>
    element("div", { class: "js-outside", style: `left: ${share(from)}; width: ${share(to - from)}` }),
  );
  return element(
    "figure",
    { class: "js-range" },
    element("div", { class: "js-range-chart" }, shades, histogramOf(histogram)),
    element("div", { class: "js-range-ends js-muted" }, range.map((end) => element("span", {}, end))),
    element("figcaption", { class: "js-muted" }, caption),
  );
}

/** Each point has a `height` from 0 to 1, and three lines of figures under it. */
export function curveSection({ points, rows }, send) {
  const at = (index) => (index + 0.5) / points.length;
  const line = svgElement(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    svgElement("polyline", { points: points.map(({ height }, index) => `${at(index)},${1 - height}`).join(" ") }),
  );
  const dots = points.map(({ height }, index) => element("i", { style: `left: ${share(at(index))}; bottom: ${share(height)}` }));
  const choices = points.map(({ name, action, chosen }) =>
    element("button", { "aria-label": name, title: name, "aria-pressed": String(chosen), disabled: !action, onclick: () => send(action) }),
  );
  const figures = rows.flatMap((name, row) => [
    element("span", { class: "js-muted" }, name),
    element("div", { class: "js-curve-row" }, points.map((point) => element("span", {}, point.figures[row]))),
  ]);
  return element(
    "div",
    { class: "js-curve", role: "group", "aria-label": "Error against the sites put back" },
    element("span", {}),
    element("div", { class: "js-curve-chart" }, line, dots),
    figures,
    element("div", { class: "js-curve-choices" }, choices),
  );
}

/** `names` is the list to exclude, as text. Where the page may not use the clipboard, it is left selected. */
export function repairSection({ field, goal, result, names, download }, send) {
  const list = names && element("input", { class: "js-field js-excluded", readonly: true, value: names, "aria-label": "Names to exclude" });
  const copy = async ({ target }) => {
    list.select();
    try {
      await navigator.clipboard.writeText(names);
      target.textContent = "Copied";
    } catch {
      target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    }
  };
  const button = (name, onclick) => element("button", { class: "js-button", "aria-label": name, onclick }, name);
  return element(
    "div",
    { class: "js-repair", role: "group", "aria-label": "Repair" },
    element("div", {}, element("b", {}, "Goal"), Object.assign(fieldSection(field, send), { value: goal }), element("p", {}, spanElements(result, send))),
    download || names
      ? element(
          "div",
          {},
          download ? button("Download ONNX", () => send(download)) : null,
          names ? button("Copy the list to exclude", copy) : null,
          list,
        )
      : null,
  );
}
