// A view's own controls. They are updated in place, so that a button keeps the focus and a slider its drag.

import { element, setAttribute, setHeld, setText, withArguments } from "./dom.js";
import { verdictSlider } from "./structure.js";
import { menuControl, timerControl } from "./menus.js";
import { timelineControl } from "./timeline.js";

const CONTROLS = {
  button: {
    make: (current, send) =>
      element("button", { class: "js-button", onclick: () => current().enabled && send(current().action) }),
    update(button, { name, face, hint, primary, pressed, enabled }) {
      setText(button, face);
      button.title = hint || name;
      button.classList.toggle("js-primary", primary);
      setAttribute(button, "aria-label", name);
      setAttribute(button, "aria-pressed", pressed === null ? null : String(pressed));
      setAttribute(button, "aria-disabled", enabled ? null : "true"); // `disabled` would drop the focus
    },
  },
  slider: {
    make(current, send) {
      const go = (value) => send(withArguments(current().action, { value }), true);
      const input = element("input", { type: "range", min: 0, oninput: () => go(input.valueAsNumber) });
      return Object.assign(element("div", { class: "js-slider" }, input, element("div")), { go });
    },
    update({ go, children: [slider, strip] }, { name, value, maximum, flags }) {
      const flag = ([at, glyph, title]) =>
        element("button", { class: "js-link js-suspended", title, "aria-label": title, style: `left: ${(100 * at) / maximum}%`, onclick: () => go(at) }, glyph);
      if (flags.length || strip.firstChild) strip.replaceChildren(...flags.map(flag));
      setAttribute(slider, "aria-label", name);
      if (slider.matches(":active")) return;
      slider.max = maximum;
      slider.value = value;
    },
  },
  menu: menuControl,
  timer: timerControl,
  timeline: timelineControl,
  label: {
    make: () => element("span", { class: "js-muted js-label" }),
    update(label, { text }) {
      label.textContent = text;
    },
  },
};
CONTROLS.verdict = verdictSlider(CONTROLS.slider);

export class Controls {
  controls = [];

  constructor(send) {
    this.send = send;
    this.element = element("div", { class: "js-controls" });
  }

  show(controls) {
    const types = (list) => list.map((control) => control.type).join();
    if (types(controls) !== types(this.controls)) {
      const made = controls.map(({ type }, at) => CONTROLS[type].make(() => this.controls[at], this.send));
      this.element.replaceChildren(...made);
      this.controls = [];
      setHeld(this.element, controls.map(({ type }) => type));
    }
    const before = this.controls;
    this.controls = controls;
    for (const [at, control] of controls.entries()) if (control !== before[at]) CONTROLS[control.type].update(this.element.children[at], control);
  }
}
