// The strip of the steps of decoding. views/steps.py makes the data.

import { element } from "./dom.js";

/** Heights are shares of the strip. A bar is a step's error, and a dot its KL divergence. */
export function stepsSection({ columns, ticks, current }, send) {
  const share = (part) => `${100 * part}%`;
  const steps = columns.map(({ error, kl, guilty, parts, number, hint, action }, at) =>
    element(
      "button",
      {
        class: guilty ? "js-step js-first-wrong" : "js-step",
        title: hint,
        "aria-label": hint,
        "aria-current": at === current && "true",
        tabindex: at === current ? 0 : -1,
        onclick: () => action && send(action),
      },
      element("span", { class: "js-step-bar", style: `height: ${share(error)}` }),
      kl === null ? null : element("span", { class: "js-step-dot", style: `bottom: ${share(kl)}` }),
      guilty || parts ? element("span", { class: "js-step-mark" }, guilty ? "✕" : "≠") : null,
      element("span", { class: "js-step-number js-muted" }, number),
    ),
  );
  const rules = ticks.map(([height, label]) =>
    element("div", { class: "js-tick js-muted", style: `bottom: ${share(height)}` }, element("span", {}, label)),
  );
  const key = (style, words) => element("span", {}, element("i", { class: style }), words);
  return element(
    "div",
    { class: "js-steps", role: "group", "aria-label": "Steps of decoding" },
    element("div", { class: "js-steps-chart" }, rules, steps),
    element(
      "div",
      { class: "js-depth-key js-muted" },
      element("span", {}, `Step ${current} shows below.`),
      key("js-key-local", "error"),
      columns.some(({ kl }) => kl !== null) ? key("js-key-kl", "KL of the next token") : null,
      columns.some(({ guilty }) => guilty) ? element("span", { class: "js-failed" }, "✕ first wrong step") : null,
      columns.some(({ parts }) => parts) ? element("span", {}, "≠ another token") : null,
    ),
  );
}
