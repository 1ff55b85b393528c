// What the views of rules and of chains add: a verdict on a slider, wrapped source, an excerpt and a small chart.

import { element, withArguments } from "./dom.js";

const SMALLEST_CHART = 0.85;
const NARROW_CHART = 320; // pixels; one up to this width shrinks as far as its panel needs, and a wider one scrolls

/** A slider over a strip that is green while the results hold, and red from the rewrite that changes them. */
export function verdictSlider(slider) {
  return {
    make(current, sendAsIs) {
      const send = (action, latestOnly) => sendAsIs(withArguments(action, { value: current().first + action.arguments.value }), latestOnly);
      const onclick = () => send(withArguments(current().action, { value: current().guilty }));
      const flag = element("button", { class: "js-flag", "aria-label": "Go to the guilty rewrite", onclick }, "✕");
      return element("div", { class: "js-verdict" }, slider.make(current, send), element("div", {}, flag));
    },
    update(made, control) {
      const { checked, guilty, maximum } = control;
      const [input, strip] = made.children;
      slider.update(input, control);
      strip.hidden = !checked;
      strip.firstChild.hidden = guilty === null;
      strip.style.setProperty("--js-guilty", `${guilty === null ? 100 : (100 * guilty) / maximum}%`);
    },
  };
}

/** Source whose long lines wrap, each under its own indentation. */
export function definitionSection({ lines }) {
  const line = (text) => {
    const indent = text.length - text.trimStart().length;
    return element("div", { style: `--js-indent: ${indent / 2}ch` }, text.trimStart() || " ");
  };
  return element("div", { class: "js-source js-definition" }, lines.map(line));
}

/** A section at a fixed height, so that nothing moves when it changes. */
export function excerptSection(name, content) {
  return element("div", { class: "js-excerpt", role: "region", "aria-label": name }, content);
}

/** A picture whose boxes can be chosen. `actions` has one for each box's id. With none chosen, `start` is in sight. */
export function chartSection({ svg, chosen, start, actions }, send) {
  const picture = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
  const width = picture.width.baseVal.value;
  const least = width > NARROW_CHART ? width * SMALLEST_CHART : 0;
  picture.style.cssText = `width: clamp(${least}px, 100%, ${width}px); height: auto`;
  const onclick = ({ target }) => {
    const id = target.closest("[data-id]")?.dataset.id;
    if (actions[id]) send(actions[id]);
  };
  const chart = element("div", { class: "js-chart", onclick }, picture);
  const box = picture.querySelector(`[data-id="${chosen}"]`);
  box?.classList.add("js-selected");
  const centring = new ResizeObserver(() => {
    const inner = (box ?? picture.querySelector(`[data-id="${start}"]`)).getBoundingClientRect();
    const outer = chart.getBoundingClientRect();
    if (!outer.width) return;
    chart.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - outer.height / 2);
    centring.disconnect();
  });
  centring.observe(chart);
  return chart;
}
