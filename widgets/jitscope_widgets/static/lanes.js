// The section for tasks over time: a lane for each, with bars, ties between lanes, and a cursor.

import { clamp, element, named, svgElement } from "./dom.js";

const LANE_HEIGHT = 24;
const LANES_SCROLLED = new WeakMap(); // how far, by the `send` of each view and then by the heading

/** Times run from 0 to `length`, and become shares of the width. The first lane stays while the others scroll. */
export function lanesSection({ lanes, inSight, current, bars, ties, cursor, length, heading, seek = named("seek", {}) }, send) {
  const scrolled = LANES_SCROLLED.get(send) ?? LANES_SCROLLED.set(send, new Map()).get(send);
  const share = (time) => `${(100 * time) / length}%`;
  const middle = (lane) => (lane + 0.5) * LANE_HEIGHT;
  const line = (style, x1, y1, x2, y2) => svgElement("line", { class: style, x1: share(x1), y1, x2: share(x2), y2 });
  const height = Math.max(lanes.length, inSight) * LANE_HEIGHT;
  const lines = svgElement(
    "svg",
    { height },
    ties.flatMap(({ lane, time, corner, end }) => [
      line("js-tie", time, middle(lane), time, middle(corner)),
      line("js-tie", time, middle(corner), end, middle(corner)),
    ]),
    line("js-cursor", cursor, 0, cursor, height),
  );
  const tracks = lanes.map(() => element("div", { class: "js-track" }));
  for (const { lane, start, end, label, hint, hue, state, position } of bars) {
    const attributes = {
      class: `js-bar js-bar-${state}`,
      title: hint,
      "aria-label": hint,
      tabindex: -1,
      style: `left: ${share(start)}; width: calc(${share(end - start)} - 3px); --js-hue: ${hue}`,
      onclick: () => seek && send(named(seek.name, { ...seek.arguments, value: position })),
    };
    tracks[lane].append(element("button", attributes, label));
  }
  const rows = lanes.map((lane, at) => element("div", { class: "js-lane" }, laneHeading(lane, send), tracks[at]));
  const scroller = element(
    "div",
    {
      class: lanes.length > inSight ? "js-lanes js-scrolls" : "js-lanes",
      style: `height: ${inSight * LANE_HEIGHT}px; --js-lane: ${LANE_HEIGHT}px`,
      onscroll: () => scroller.isConnected && scrolled.set(heading, scroller.scrollTop),
    },
    rows,
    lines,
  );
  const before = scrolled.get(heading) ?? 0;
  const top = current ? clamp(before, (current + 2 - inSight) * LANE_HEIGHT, (current - 1) * LANE_HEIGHT) : before;
  if (top) requestAnimationFrame(() => (scroller.scrollTop = top));
  return scroller;
}

function laneHeading({ name, state, glyph, offer }, send) {
  const label = `Run ${name} next`;
  const attributes = { class: "js-link js-offer", title: label, "aria-label": label, onclick: () => send(offer) };
  return element(
    "div",
    { class: "js-lane-name", title: `${name}: ${state || "not started"}` },
    element("b", { class: `js-${state}` }, glyph),
    element("span", { class: "js-muted" }, name),
    offer && element("button", attributes, "run next"),
  );
}
