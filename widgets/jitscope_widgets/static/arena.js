// The section for an arena: blocks over their lifetimes and at their offsets. arena.py makes the data.

import { element } from "./dom.js";

const LABELLED_HEIGHT = 13;

/** Places are shares of the chart, from its lower left corner. */
export function arenaSection({ blocks, height, top, peak, cursor, caption }, send) {
  const share = (part) => `${100 * part}%`;
  const buttons = blocks.map(({ label, hint, hue, bounds: [left, low, right, high], state, action }) =>
    element(
      "button",
      {
        class: `js-bar js-bar-${state}`,
        title: hint,
        "aria-label": hint,
        "aria-current": state === "current" && "true",
        tabindex: -1,
        style:
          `left: ${share(left)}; width: ${share(right - left)}; --js-hue: ${hue};` +
          `bottom: ${share(low)}; height: ${share(high - low)}`,
        onclick: () => action && send(action),
      },
      (high - low) * height >= LABELLED_HEIGHT ? element("span", {}, label) : null,
    ),
  );
  const rule = (style, at, ...children) => element("div", { class: style, style: `left: ${share(at)}` }, children);
  const side = `${peak.at > 0.5 ? "right" : "left"}: 4px`;
  return element(
    "div",
    { class: "js-arena" },
    element("div", { class: "js-offsets js-muted" }, element("span", {}, top), element("span", {}, "0")),
    element(
      "div",
      { class: "js-blocks", style: `height: ${height}px` },
      buttons,
      rule("js-peak", peak.at, element("span", { style: side }, peak.label)),
      cursor === null ? null : rule("js-now", cursor),
    ),
    element("div", { class: "js-arena-axis js-muted" }, caption),
  );
}
