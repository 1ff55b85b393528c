// Panels, and the kinds of section that they hold. panels.py makes the data.

import { arenaSection } from "./arena.js";
import { Controls } from "./controls.js";
import { contrastSection } from "./contrast.js";
import { depthSection } from "./depth.js";
import { element, renew, setAttribute, setHeld, spanElements } from "./dom.js";
import { fieldSection, itemsSection } from "./forms.js";
import { lanesSection } from "./lanes.js";
import { modulesSection } from "./modules.js";
import { curveSection, rangeSection, repairSection } from "./plots.js";
import { stepsSection } from "./steps.js";
import { chartSection, definitionSection, excerptSection } from "./structure.js";
import { numbersSection, tensorSection } from "./tensor.js";
import { timelineSection } from "./timeline.js";

const SECTIONS = {
  line: ({ spans, large }, send) => element("p", { class: large ? "js-title" : null }, spanElements(spans, send)),
  table: ({ rows, more, flowing, figures, tally, ranking }, send) =>
    element(
      "div",
      { class: ranking ? "js-ranking" : flowing ? "js-flowing" : figures ? "js-figures" : tally ? "js-tally" : null },
      element(
        "table",
        {},
        rows.map((row) => element("tr", {}, spanElements(row, send).map((cell) => element("td", { class: cell.textContent ? null : "js-empty" }, cell)))),
      ),
      more ? element("p", { class: "js-muted" }, `and ${more.toLocaleString("en")} more`) : null,
    ),
  code: ({ lines, wrap }) =>
    element(
      "div",
      { class: wrap ? "js-source js-wrap" : "js-source" },
      lines.map(([text, style]) => element("div", { class: style ? `js-line-${style}` : null }, text || " ")),
    ),
  list: listSection,
  hunk: (section, send) =>
    element(
      "div",
      { class: "js-hunk", "aria-selected": String(section.current), onclick: () => getSelection().isCollapsed && send(section.action) },
      element("p", {}, spanElements(section.spans, send)),
      SECTIONS.code({ lines: section.lines, wrap: true }),
    ),
  buttons: ({ buttons }, send) => {
    const controls = new Controls(send);
    controls.show(buttons);
    return controls.element;
  },
  tensor: tensorSection,
  numbers: numbersSection,
  lanes: lanesSection,
  timeline: timelineSection,
  steps: stepsSection,
  items: itemsSection,
  field: fieldSection,
  arena: arenaSection,
  depth: depthSection,
  contrast: contrastSection,
  modules: modulesSection,
  range: rangeSection,
  curve: curveSection,
  repair: repairSection,
  chart: chartSection,
  definition: definitionSection,
  excerpt: ({ name, section }, send) => excerptSection(name, SECTIONS[section.type](section, send)),
};

const RENEWABLE = ["line", "table", "code", "tensor", "contrast"]; // they keep nothing but what their data says

/** Tab stops at one entry, the up and down arrows go to the others, and Enter or Space chooses. */
function listSection({ name, entries }, send) {
  const options = entries.map((entry) => entryElement(entry, send));
  const stop = Math.max(0, entries.findIndex(({ current }) => current));
  for (const [at, option] of options.entries()) option.tabIndex = at === stop ? 0 : -1;
  const onkeydown = (event) => {
    const at = options.indexOf(event.target);
    const way = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (way) options[at + way]?.focus();
    else if ((event.key === "Enter" && !event.shiftKey && !event.ctrlKey && !event.metaKey) || event.key === " ") send(entries[at].action);
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  const onclick = () => list.closest(".jitscope")?.focus({ preventScroll: true }); // after a click, all keys are the view's
  const list = element("div", { role: "listbox", "aria-label": name, onkeydown }, options);
  list.addEventListener("click", onclick, true);
  return list;
}

export function entryElement({ spans, action, depth, current }, send) {
  return element(
    "div",
    {
      class: `js-entry js-depth-${depth}`,
      role: "option",
      "aria-selected": String(current),
      title: spans.map((span) => span.text).join(""),
      onclick: () => send(action),
    },
    spanElements(spans, send),
  );
}

/** A list counts by its name. */
export function kindsOf(sections) {
  return sections.map(({ type, name }) => (type === "list" ? name : type));
}

export class Panel {
  shown = []; // each section as JSON

  constructor(name, send) {
    this.send = send;
    this.element = element("div", { class: `js-panel js-${name}` });
    new ResizeObserver(() => scrollToChosen(this.element)).observe(this.element); // it is first filled off the page
  }

  /** Replace the sections that changed, and leave the others with their scrolling and their focus. */
  show(sections) {
    const { element: panel } = this;
    const texts = sections.map((section) => JSON.stringify(section));
    const focused = panel.querySelector(":focus");
    const list = focused?.parentElement.ariaLabel;
    const old = [...panel.children];
    let next = 0; // of the old sections, the first that can still be kept without moving it
    const made = sections.map((section, at) => {
      const same = this.shown.indexOf(texts[at], next);
      if (same >= 0) {
        next = same + 1;
        return old[same];
      }
      const heading = section.heading ? element("div", { class: "js-heading" }, section.heading) : null;
      const kind = section.large ? "js-titled" : heading && "js-headed";
      const fresh = element("section", { class: kind, "data-type": section.type }, heading, SECTIONS[section.type](section, this.send));
      const like = old.findIndex((each, place) => place >= next && (each.dataset.type === section.type || texts.includes(this.shown[place], at)));
      if (!RENEWABLE.includes(section.type) || like < 0 || texts.includes(this.shown[like], at) || old[like].contains(focused)) return fresh;
      next = like + 1;
      setAttribute(old[like], "class", kind);
      renew(old[like], [...fresh.childNodes]);
      return old[like];
    });
    for (const each of old) if (!made.includes(each)) each.remove();
    for (const [at, each] of made.entries()) if (panel.children[at] !== each) panel.insertBefore(each, panel.children[at] ?? null);
    if (focused && !focused.isConnected) this.refocus(focused.ariaLabel ?? (focused.role === "option" && list));
    this.shown = texts;
    setAttribute(panel, "hidden", !sections.length);
    setHeld(panel, kindsOf(sections));
    scrollToChosen(panel);
  }

  /** Give the focus to the successor of a control that was replaced, or else keep it in the view. */
  refocus(label) {
    const successor = [...this.element.querySelectorAll("input, button, [role=listbox]")].find((each) => label && each.ariaLabel === label);
    (successor?.querySelector('[tabindex="0"]') ?? successor ?? this.element.closest(".jitscope")).focus({ preventScroll: true });
  }
}

/** Unlike `scrollIntoView`, this leaves the notebook where it is. */
export function scrollToChosen(list) {
  const chosen = list.querySelector('[aria-selected="true"]');
  if (!chosen) return;
  const [inner, outer] = [chosen.getBoundingClientRect(), list.getBoundingClientRect()];
  list.scrollTop += Math.min(inner.top - outer.top, Math.max(0, inner.bottom - outer.bottom));
}
