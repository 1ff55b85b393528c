// The section for tasks over time: a lane for each, with bars, ties between lanes, and a cursor.

import { element, svgElement } from "./dom.js";

const LANE_HEIGHT = 24;
const BAR_HEIGHT = 18;

/** Times run from 0 to `length`, and become shares of the width. */
export function lanesSection({ lanes, bars, ties, cursor, length }, send) {
  const share = (time) => `${(100 * time) / length}%`;
  const middle = (lane) => (lane + 0.5) * LANE_HEIGHT;
  const line = (style, x1, y1, x2, y2) => svgElement("line", { class: style, x1: share(x1), y1, x2: share(x2), y2 });
  const height = lanes.length * LANE_HEIGHT;
  const lines = svgElement(
    "svg",
    { width: "100%", height },
    ties.flatMap(({ lane, time, corner, end }) => [
      line("js-tie", time, middle(lane), time, middle(corner)),
      line("js-tie", time, middle(corner), end, middle(corner)),
    ]),
    line("js-cursor", cursor, 0, cursor, height),
  );
  const buttons = bars.map(({ lane, start, end, label, hint, hue, state, action }) =>
    element(
      "button",
      {
        class: `js-bar js-bar-${state}`,
        title: hint,
        "aria-label": hint,
        tabindex: -1,
        style:
          `left: ${share(start)}; width: calc(${share(end - start)} - 3px); --js-hue: ${hue};` +
          `top: ${middle(lane) - BAR_HEIGHT / 2}px; height: ${BAR_HEIGHT}px`,
        onclick: () => send(action),
      },
      label,
    ),
  );
  const names = lanes.map((name) => element("div", { title: name, style: `line-height: ${LANE_HEIGHT}px` }, name));
  return element(
    "div",
    { class: "js-lanes" },
    element("div", { class: "js-lane-names js-muted" }, names),
    element("div", { class: "js-tracks" }, lines, buttons),
  );
}
