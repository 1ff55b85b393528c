// The section that plots errors along a graph's depth. inspector/depth.py makes the data.

import { element, svgElement } from "./dom.js";

/** Heights are shares of the chart. A bar is a local error, and the line is the accumulated one. */
export function depthSection({ columns, ticks, current }, send) {
  const share = (part) => `${100 * part}%`;
  const bars = columns.map(({ local, guilty, hint, action }, at) =>
    element(
      "button",
      {
        class: guilty ? "js-column js-guilty" : "js-column",
        title: hint,
        "aria-label": hint,
        "aria-current": at === current && "true",
        tabindex: -1,
        onclick: () => action && send(action),
      },
      element("span", { style: `height: ${share(local)}` }),
    ),
  );
  const points = columns.flatMap(({ accumulated }, at) => [`${at},${1 - accumulated}`, `${at + 1},${1 - accumulated}`]);
  const line = svgElement(
    "svg",
    { viewBox: `0 0 ${columns.length} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svgElement("polyline", { points: points.join(" ") }),
  );
  const rules = ticks.map(([height, label]) =>
    element("div", { class: "js-tick js-muted", style: `bottom: ${share(height)}` }, element("span", {}, label)),
  );
  const key = (style, words) => element("span", {}, element("i", { class: style }), words);
  return element(
    "div",
    { class: "js-depth", role: "group", "aria-label": "Error along the graph" },
    element("div", { class: "js-depth-chart" }, rules, bars, line),
    element(
      "div",
      { class: "js-depth-key js-muted" },
      element("span", {}, "Error from the inputs to the outputs:"),
      key("js-key-local", "made here"),
      key("js-key-accumulated", "accumulated"),
      columns.some(({ guilty }) => guilty) ? element("span", { class: "js-failed" }, "✕ the cause") : null,
    ),
  );
}
