// The host that ties the shell to a widget's model, and so to the kernel.

import { Foresight } from "./ahead.js";
import { element, named } from "./dom.js";
import { Shell, STATE_NAMES } from "./shell.js";

const PATIENCE_MS = 600;
const IN_NOTEBOOK = { gone: "The kernel that made this view is gone. Run the cell again.", waiting: "Waiting for the kernel…" };

/** Sends actions one at a time, so that a slow kernel never works through a backlog of slider positions.
 * A move that was foreseen waits for no answer. */
class Courier {
  queue = [];
  ticket = null; // of the action that is under way
  latest = null; // that action, or else the last
  isOvertaken = false;
  unwatch = null; // while it hears of cells

  constructor(model, foresight, showWaiting, showGone) {
    Object.assign(this, { model, foresight, showWaiting, showGone });
  }

  /** Whether a move need not wait: no action is under way, or only one that changes nothing. */
  get isClear() {
    return this.ticket === null || this.latest.name === "settle";
  }

  /** Whether the kernel is gone, so that no action will be answered. Only Jupyter's models have `comm_live`. */
  async checkKernel() {
    const { widget_manager: manager } = this.model;
    const model = await manager.get_model(this.model.get("_header").model).catch(() => null);
    const isGone = !model || model.comm_live === false || manager.kernel === null;
    if (isGone) {
      clearTimeout(this.timer);
      Object.assign(this, { queue: [], ticket: null });
      this.foresight.close();
      this.showWaiting(null);
    }
    if (isGone || this.wasGone) this.showGone(isGone);
    this.wasGone = isGone;
  }

  /** With `latestOnly`, the action replaces any of its name that has not left yet. Any ends a rest. */
  send(action, latestOnly) {
    this.queue = this.queue.filter(({ name }) => name !== "settle" && !(latestOnly && name === action.name));
    this.queue.push(action);
    this.pump();
  }

  /** Follow the moves that were foreseen, and send the next action. Of a backlog of moves, only the last is shown. */
  pump() {
    const { queue, foresight } = this;
    while (queue.length && this.isClear && foresight.follow(queue[0])) {
      queue.shift();
      this.isOvertaken = true;
    }
    clearTimeout(this.pumping);
    if (queue.length && this.ticket === null) {
      const patience = foresight.placeOf(queue[0]) >= 0 && foresight.patience;
      if (patience) this.pumping = setTimeout(() => this.pump(), patience);
      else this.sendNext();
    }
    foresight.speak(Boolean(this.unwatch)); // last, so that the pages are for where the moves have led
  }

  /** While the view has the focus, no cell overtakes a move. */
  watchCells(hasFocus) {
    if (hasFocus) this.unwatch ??= beforeCells(this.model.widget_manager?.kernel, () => this.hurry());
    else {
      this.unwatch?.();
      this.unwatch = null;
      this.hurry();
    }
  }

  /** Send all moves now, also those that wait for their turn behind another. */
  hurry() {
    const isMove = (action) => this.foresight.placeOf(action) >= 0;
    if (isMove(this.queue[0]) && (this.isClear || isMove(this.latest))) this.sendNext();
    else this.foresight.tell();
  }

  sendNext() {
    const { queue, foresight } = this;
    while (foresight.placeOf(queue[0]) >= 0 && foresight.placeOf(queue[1]) >= 0) foresight.untold.push(queue.shift());
    foresight.tell();
    clearTimeout(this.timer);
    this.dispatch(queue.shift());
  }

  dispatch(action) {
    Object.assign(this, { ticket: Math.random(), latest: action, isOvertaken: false });
    const wait = () => {
      this.showWaiting("");
      this.timer = setTimeout(wait, PATIENCE_MS);
      this.checkKernel();
    };
    this.timer = setTimeout(wait, PATIENCE_MS);
    this.model.send({ action, ticket: this.ticket });
    this.foresight.notice(action);
  }

  receive({ done, progress, download }, buffers) {
    if (this.ticket === null || (!progress && done !== this.ticket)) return; // it is for another view of the widget
    clearTimeout(this.timer);
    this.showWaiting(progress ?? null);
    if (progress) return;
    if (download) saveFile(download, buffers[0]);
    this.ticket = null;
    if (!this.isOvertaken) this.foresight.show(null);
    const { then } = this.model.get("_header");
    if (then && !this.queue.length && !this.model.get("_error").message) this.queue.push(then);
    this.pump();
  }
}

/** Have a function called before each cell, and give one that ends this. Jupyter has no such signal, so its method is
 * wrapped. Gives null in other hosts, and where actions go to a subshell, in which the cell could overtake them. */
function beforeCells(kernel, listener) {
  const keepsOrder = kernel?.requestExecute && (!kernel.supportsSubshells || kernel.commsOverSubshells === "disabled");
  if (!keepsOrder || Object.hasOwn(kernel, "requestExecute")) return null;
  const execute = kernel.requestExecute.bind(kernel);
  kernel.requestExecute = (...request) => {
    listener();
    return execute(...request);
  };
  return () => delete kernel.requestExecute;
}

function saveFile(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  const anchor = element("a", { href, download: name, hidden: true });
  document.body.append(anchor); // VS Code saves a file only if the click reaches the body
  anchor.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, view: window }));
  anchor.remove();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function render({ model, el, words = IN_NOTEBOOK }) {
  const changed = new Set();
  let isFrameTaken = false;
  const flush = () => {
    if (!isFrameTaken) requestAnimationFrame(() => (isFrameTaken = false));
    isFrameTaken = true;
    shell.update(changed);
    changed.clear();
  };
  const note = (names) => {
    // One message changes many names, and they are shown together. Foreseen pages show at most once in a frame.
    if (names.length && !changed.size) (foresight.shown && isFrameTaken ? requestAnimationFrame : queueMicrotask)(flush);
    for (const name of names) changed.add(name);
  };
  const foresight = new Foresight(model, note, () => courier.send(named("settle")));
  const courier = new Courier(model, foresight, (what) => shell.showWaiting(what === "" ? words.waiting : what), (isGone) => shell.showError(isGone ? { message: words.gone } : {}));
  const shell = new Shell({ get: (name) => foresight.get(name), send: (...message) => courier.send(...message) });
  shell.addTool("Save as HTML", "Save", () => courier.send({ name: "save", arguments: {} }, true), " as HTML");
  shell.root.addEventListener("keydown", ({ repeat }) => foresight.hold(repeat), true);
  for (const event of ["keyup", "focusout"]) shell.root.addEventListener(event, () => foresight.hold(false));
  shell.root.addEventListener("focusin", () => courier.watchCells(Boolean(model.get("_here"))));
  shell.root.addEventListener("focusout", () => courier.watchCells(false));
  const below = element("div", { class: "js-guest" });
  let closeGuest = null;
  const showGuest = async () => {
    const id = model.get("_guest");
    const guest = id && (await model.widget_manager.get_model(id));
    if (id !== model.get("_guest")) return;
    closeGuest?.();
    below.replaceChildren();
    closeGuest = guest ? render({ model: guest, el: below, words }) : null;
    if (guest && shell.root.matches(":focus-within")) below.firstChild.focus();
  };
  const listeners = STATE_NAMES.map((name) => [`change:${name}`, () => foresight.shown?.page[name] || note([name])]);
  const lookAround = () => {
    foresight.stir();
    courier.pump();
  };
  const takePages = () => {
    foresight.receive(model.get("_ahead"));
    courier.pump();
  };
  listeners.push(["change:_here", lookAround], ["change:_ahead", takePages]);
  listeners.push(["msg:custom", (...message) => courier.receive(...message)], ["change:_guest", showGuest]);
  listeners.push(["comm_live_update", () => courier.checkKernel()]);
  for (const [event, listener] of listeners) model.on(event, listener);
  el.append(shell.root, below);
  showGuest();
  lookAround();
  return () => {
    for (const [event, listener] of listeners) model.off(event, listener);
    courier.watchCells(false);
    clearTimeout(courier.timer);
    clearTimeout(courier.pumping);
    foresight.close();
    closeGuest?.();
    shell.close();
  };
}

export default { render };
