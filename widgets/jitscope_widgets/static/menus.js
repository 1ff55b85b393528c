// The controls of menus.py: a button that opens a panel, and a timer.

import { clamp, element, setAttribute, setText } from "./dom.js";
import { Panel } from "./sections.js";

const MENU_MARGIN = 6;

export const menuControl = {
  make(_current, send) {
    const panel = new Panel("popup", send);
    const button = element("button", { class: "js-button", "aria-expanded": "false", onclick: () => open(!listening) });
    const menu = element("div", { class: "js-menu" }, button, panel.element);
    let listening = null;

    function open(wanted) {
      listening?.abort();
      listening = wanted ? new AbortController() : null;
      if (!wanted && panel.element.matches(":focus-within")) button.focus({ preventScroll: true });
      button.ariaExpanded = String(wanted);
      if (!wanted) return;
      const options = { signal: listening.signal, capture: true };
      const root = menu.closest(".jitscope");
      const closeOnEscape = (event) => {
        if (event.key !== "Escape") return;
        event.stopPropagation();
        open(false);
      };
      root.addEventListener("keydown", closeOnEscape, options);
      document.addEventListener("pointerdown", (event) => event.composedPath().includes(menu) || open(false), options);
      const [outer, own] = [root.getBoundingClientRect(), menu.getBoundingClientRect()];
      const last = outer.right - panel.element.offsetWidth - MENU_MARGIN;
      panel.element.style.left = `${clamp(own.left, outer.left + MENU_MARGIN, last) - own.left}px`;
    }

    panel.element.addEventListener("click", ({ target }) => target.closest(".js-closes") && open(false));
    return Object.assign(menu, { button, panel });
  },
  update({ button, panel }, { name, face, sections, marked }) {
    setText(button, `${face} ▾`);
    button.title = name;
    button.classList.toggle("js-marked", marked);
    setAttribute(button, "aria-label", name);
    panel.show(sections);
  },
};

export const timerControl = {
  make: (_current, send) => Object.assign(element("span", { hidden: true }), { send, sentAt: -Infinity }),
  update(timer, { action, seconds }) {
    clearTimeout(timer.pending);
    if (!action) {
      timer.sentAt = -Infinity;
      return;
    }
    if (timer.sentAt === -Infinity) timer.sentAt = performance.now();
    const ring = () => {
      timer.sentAt = performance.now();
      if (timer.isConnected) timer.send(action, true);
    };
    timer.pending = setTimeout(ring, timer.sentAt + 1000 * seconds - performance.now());
  },
};
