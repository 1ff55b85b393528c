// The host that ties the shell to a widget's model, and so to the kernel.

import { Shell, STATE_NAMES } from "./shell.js";

const PATIENCE_MS = 600;

/** Sends actions one at a time, so that a slow kernel never works through a backlog of slider positions. */
class Courier {
  queue = [];
  ticket = null; // of the action that is under way

  constructor(model, showWaiting) {
    Object.assign(this, { model, showWaiting });
  }

  /** With `latestOnly`, the action replaces any of its name that has not left yet. */
  send(action, latestOnly) {
    if (latestOnly) this.queue = this.queue.filter(({ name }) => name !== action.name);
    this.queue.push(action);
    if (this.ticket === null) this.dispatch(this.queue.shift());
  }

  dispatch(action) {
    this.ticket = Math.random();
    this.timer = setTimeout(() => this.showWaiting(true), PATIENCE_MS);
    this.model.send({ action, ticket: this.ticket });
  }

  receive({ done }) {
    if (done !== this.ticket) return; // it is for another view of the same widget
    clearTimeout(this.timer);
    this.showWaiting(false);
    this.ticket = null;
    const next = this.queue.shift() ?? (this.model.get("_error").message ? null : this.model.get("_header").then);
    if (next) this.dispatch(next);
  }
}

function render({ model, el }) {
  const courier = new Courier(model, (isWaiting) => shell.showWaiting(isWaiting));
  const shell = new Shell({ get: (name) => model.get(name), send: (...message) => courier.send(...message) });
  const changed = new Set();
  const flush = () => {
    shell.update(changed);
    changed.clear();
  };
  const listeners = STATE_NAMES.map((name) => [
    `change:${name}`,
    () => {
      if (!changed.size) queueMicrotask(flush); // one message changes many names, and they are shown together
      changed.add(name);
    },
  ]);
  listeners.push(["msg:custom", (message) => courier.receive(message)]);
  for (const [event, listener] of listeners) model.on(event, listener);
  el.append(shell.root);
  return () => {
    for (const [event, listener] of listeners) model.off(event, listener);
    shell.close();
  };
}

export default { render };
