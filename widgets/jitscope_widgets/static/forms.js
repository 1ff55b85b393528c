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

export function fieldSection({ name, action, example, takesFocus }, send) {
  const input = element("input", {
    class: "js-field",
    "aria-label": name,
    title: `${name}, then Enter`,
    placeholder: example,
    spellcheck: "false",
    "data-takes-focus": takesFocus,
    onkeydown: ({ key }) => {
      if (key === "Escape" && takesFocus) input.closest(".jitscope").focus({ preventScroll: true });
      if (key !== "Enter" || !input.value.trim()) return;
      send(withArguments(action, { typed: input.value }));
      input.select();
    },
  });
  return input;
}

/** Gives the focus to a field that an action opens, with the keys that were typed while the kernel was answering. */
export class TypeAhead {
  keys = null; // null unless a field is awaited

  /** Hear of an action that is sent. */
  expect(action) {
    this.keys = action.arguments.editing ? [] : null;
  }

  /** Gives whether the key was taken. */
  take({ key }) {
    if (key === "Escape" || key === "Tab") this.keys = null;
    this.keys?.push(key);
    return this.keys !== null;
  }

  /** Call it when a panel has changed. */
  deliver(panel) {
    const { keys } = this;
    const field = panel.querySelector("[data-takes-focus]");
    if (!keys || !field) return;
    this.keys = null;
    if (!panel.closest(".jitscope").matches(":focus-within")) return;
    field.focus();
    for (const key of keys) {
      if (key === "Enter") field.dispatchEvent(new KeyboardEvent("keydown", { key }));
      else if (key === "Backspace") field.value = field.value.slice(0, -1);
      else if (key.length === 1) field.setRangeText(key, field.selectionStart, field.selectionEnd, "end");
    }
  }
}
