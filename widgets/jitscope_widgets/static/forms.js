// The sections of menus.py: commands and choices, and a line to type in.

import { element, withArguments } from "./dom.js";

export function itemsSection({ items }, send) {
  return items.map(({ name, action, note, chosen, stays }) =>
    element(
      "button",
      {
        class: stays ? "js-item" : "js-item js-closes",
        title: name,
        "aria-label": name,
        "aria-pressed": chosen === null ? null : String(chosen),
        disabled: !action,
        onclick: () => send(action),
      },
      element("span", {}, name),
      element("span", { class: "js-muted" }, note),
    ),
  );
}

export function fieldSection({ name, action, example }, send) {
  const input = element("input", {
    class: "js-field",
    "aria-label": name,
    title: `${name}, then Enter`,
    placeholder: example,
    spellcheck: "false",
    onkeydown: ({ key }) => {
      if (key !== "Enter" || !input.value.trim()) return;
      send(withArguments(action, { typed: input.value }));
      input.select();
    },
  });
  return input;
}
