// The frame that all views share: a sentence, a toolbar, a canvas between panels, and a legend.
//
// It knows nothing of Jupyter. A host gives it `get(name)` for the state that view.py and canvas.py declare, and
// `send(action, latestOnly)`, and calls `update` with the names of the state that changed.

import { READABLE_SCALE } from "./camera.js";
import { Controls } from "./controls.js";
import { clamp, element, named, renew, setAttribute, setHeld, setText, spanElements } from "./dom.js";
import { TypeAhead } from "./forms.js";
import { arrange, grip } from "./grips.js";
import { Panes } from "./panes.js";
import { Search } from "./search.js";
import { Panel, kindsOf } from "./sections.js";

const PANEL_NAMES = ["_top", "_left", "_right", "_bottom", "_center"];
export const STATE_NAMES = ["_header", "_picture", "_marks", "_found", "_error", ...PANEL_NAMES];

const KEY_FACES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };
const GESTURES = [
  ["drag", "pan; so does the wheel, once the view has the focus"],
  ["Ctrl + wheel", "zoom"],
  ["click", "select a node, open a folded box, or close one by its title"],
  ["Shift + click", "select a folded box"],
];
const BODY_HEIGHT = { least: 320, folded: 540, usual: 600, most: 760 };

export class Shell {
  constructor(host) {
    this.host = host;
    this.typeAhead = new TypeAhead();
    const send = (action, latestOnly = false) => {
      if (!action) return;
      this.typeAhead.expect(action);
      host.send(action, latestOnly);
    };
    this.send = send;
    this.panes = new Panes(send, () => this.root.matches(":focus-within"));
    this.canvas = this.panes.main;
    this.controls = new Controls(send);
    this.search = new Search(send, () => this.root.focus({ preventScroll: true }));
    this.panels = Object.fromEntries(PANEL_NAMES.map((name) => [name, new Panel(name.slice(1), send)]));
    this.ownKeys = [
      { key: "/", help: "search, by text or by regular expression", run: () => this.search.input.select() },
      { key: "f", help: "fit the picture", run: () => this.canvas.camera.fit() },
      { key: "+", help: "zoom in", run: () => this.canvas.camera.zoom(1.25) },
      { key: "-", help: "zoom out", run: () => this.canvas.camera.zoom(0.8) },
      { key: "?", help: "list the keys", run: () => this.toggleHelp() },
    ];
    this.build();
    this.update(new Set(STATE_NAMES));
    this.chooseHeight();
  }

  build() {
    const { _top, _left, _right, _bottom, _center } = this.panels;
    this.headline = element("div", { class: "js-headline", role: "status" });
    this.error = element("div", { class: "js-error", role: "alert", hidden: true });
    this.notice = element("div", { class: "js-notice", hidden: true });
    this.help = element("div", { class: "js-help", hidden: true, onclick: () => this.toggleHelp() });
    this.legend = element("div", { class: "js-legend" });
    this.hider = element("style");
    this.fit = toolButton("Fit", "Fit", () => this.canvas.camera.fit());
    this.keysButton = toolButton("Keys", "?", () => this.toggleHelp());
    const middle = [this.canvas.element, _center.element];
    this.body = element("div", { class: "js-body" }, _left.element, middle, _right.element, this.help);
    _left.element.after(grip("left", _left.element));
    _right.element.before(grip("right", _right.element));
    new ResizeObserver(() => arrange(this.body)).observe(this.body);
    const toolbar = element(
      "div",
      { class: "js-toolbar", role: "toolbar" },
      this.controls.element,
      element(
        "div",
        { class: "js-tools" },
        this.search.element,
        this.fit,
        this.keysButton,
        toolButton("Full screen", element("span", { class: "js-corners" }), () => this.toggleFullScreen()),
      ),
    );
    this.root = element(
      "div",
      { class: "jitscope", tabindex: 0, "data-lm-suppress-shortcuts": "true", onkeydown: (event) => this.press(event) },
      [this.headline, _top.element, toolbar, this.error, this.notice, this.body, _bottom.element, this.legend, this.hider],
    );
    // The notebook keeps its keys with a modifier, such as Shift + Enter. It listens on the document, so this is first.
    this.share = (event) => setAttribute(this.root, "data-lm-suppress-shortcuts", isForNotebook(event) ? null : "true");
    window.addEventListener("keydown", this.share, true);
  }

  /** Give the toolbar a button of the host's. The `rest` of its face shows only where there is room. */
  addTool(name, face, onclick, rest) {
    this.keysButton.before(toolButton(name, [face, element("span", { class: "js-roomy" }, rest)], onclick));
  }

  /** The height suits the first picture, and stays when later ones differ. A section below may take `room` from it. */
  chooseHeight() {
    const { least, folded, usual, most } = BODY_HEIGHT;
    const { height } = this.canvas.camera;
    const whole = Math.ceil(height * READABLE_SCALE);
    const floor = this.canvas.element.querySelector(".folded") ? folded : least;
    const taken = this.host.get("_bottom").reduce((sum, { room }) => sum + (room ?? 0), 0);
    const ceiling = (whole <= most ? Math.max(whole, usual) : usual) - taken;
    this.body.style.height = `${clamp(height, Math.min(floor, ceiling), ceiling)}px`;
  }

  update(changed) {
    const get = (name) => this.host.get(name);
    try {
      const subject = JSON.stringify([get("_marks")?.selected, get("_right")[0]]);
      // Scrolling comes before the changes, where it costs no layout.
      if (subject !== this.subject) this.panels._right.element.scrollTop = 0; // the inspector is about something else
      this.subject = subject;
      if (changed.has("_error")) this.showError(get("_error"));
      if (changed.has("_header")) this.showHeader(get("_header"));
      for (const [name, panel] of Object.entries(this.panels)) {
        if (changed.has(name)) panel.show(get(name));
      }
      this.typeAhead.deliver(this.panels._right.element);
      const hasOpened = Object.values(get("_marks")?.states ?? {}).some(([state]) => state === "opened");
      setHeld(this.body, [...kindsOf([...get("_left"), ...get("_bottom")]), get("_right").length && "right", hasOpened && "opened"]);
      const picture = get("_picture");
      this.search.element.hidden = !picture;
      this.fit.hidden = this.canvas.element.hidden = !picture || get("_center").length > 0;
      if (!picture) return;
      if (changed.has("_picture") || changed.has("_marks")) this.showNotice(picture.notice || get("_marks").remark);
      this.body.classList.toggle("js-split", get("_header").panes.length > 0);
      const arrangement = [this.body.className, this.canvas.element.hidden, ...PANEL_NAMES.map((name) => get(name).length > 0)].join();
      if (arrangement !== this.arrangement) arrange(this.body); // which measures, and so costs a layout
      this.arrangement = arrangement;
      this.panes.show(get("_header").panes, picture, get("_marks"));
      if (changed.has("_found")) this.search.show(get("_found"));
    } catch (error) {
      this.showError({ message: String(error), trace: error.stack });
    }
  }

  showHeader({ headline, tone, controls, legend, position, still }) {
    renew(this.headline, spanElements(headline, this.send));
    setHeld(this.headline, headline.map(({ style }) => style));
    this.headline.title = this.headline.textContent;
    setAttribute(this.headline, "data-tone", tone || null);
    setAttribute(this.root, "data-position", position);
    this.controls.show(controls);
    const entry = ({ glyph, meaning, hue }) => element("span", {}, element("b", { style: hue ? `color: ${hue}` : null }, glyph), ` ${meaning}`);
    if (JSON.stringify(legend) !== this.shownLegend) this.legend.replaceChildren(...legend.map(entry));
    this.shownLegend = JSON.stringify(legend);
    const rule = `.${still}, .jp-OutputArea-child:has(> * > .${still}) { display: none !important }`;
    if (this.hider.textContent !== rule) this.hider.textContent = rule;
  }

  showError({ message, trace }) {
    this.error.hidden = !message;
    const dismiss = () => {
      this.showError({});
      this.send(named("dismiss"));
    };
    if (!message) return this.error.replaceChildren();
    this.error.replaceChildren(
      trace ? element("details", {}, element("summary", {}, message), element("div", { class: "js-source" }, trace)) : element("span", {}, message),
      element("button", { class: "js-link", onclick: dismiss }, "Dismiss"),
    );
  }

  showNotice(words) {
    setText(this.notice, words ?? "");
    this.notice.hidden = !words;
  }

  /** Say that an action has had no answer for a while, or with null, that it has had one. */
  showWaiting(words) {
    setAttribute(this.legend, "data-waiting", words);
  }

  keys() {
    const theirs = this.host.get("_header").keys.map((key) => ({ ...key, run: () => this.send(key.action) }));
    return [...theirs, ...this.ownKeys];
  }

  press(event) {
    const isTyping = event.target.matches("input:not([type=range])");
    const isPressing = event.key === "Enter" && event.target.matches("button, summary");
    if (isTyping || isForNotebook(event)) return;
    const isTaken = this.typeAhead.take(event);
    if (isPressing && !isTaken) return;
    if (event.key === "Escape" && !this.help.hidden) this.toggleHelp();
    else if (!isTaken) {
      const binding = this.keys().find(({ key }) => key === event.key);
      if (!binding) return;
      binding.run();
    }
    event.preventDefault();
    event.stopPropagation();
  }

  toggleHelp() {
    const rows = [...this.keys().map(({ key, help }) => [KEY_FACES[key] ?? key, help]), ...GESTURES];
    const row = ([key, help]) => element("tr", {}, element("td", {}, element("b", {}, key)), element("td", {}, help));
    this.help.replaceChildren(element("table", {}, rows.map(row)));
    this.help.hidden = !this.help.hidden;
  }

  toggleFullScreen() {
    this.canvas.camera.moved = false;
    const change = this.root.matches(":fullscreen") ? document.exitFullscreen() : this.root.requestFullscreen();
    change.catch((error) => this.showError({ message: `This page allows no full screen: ${error.message}` }));
  }

  close() {
    window.removeEventListener("keydown", this.share, true);
    this.panes.close();
  }
}

function isForNotebook({ key, shiftKey, ctrlKey, metaKey, altKey }) {
  return ctrlKey || metaKey || altKey || (shiftKey && key === "Enter");
}

function toolButton(name, face, onclick) {
  return element("button", { class: "js-button", "aria-label": name, title: name, onclick }, face);
}
