// The start of a page that server.py serves. It stands in for a widget's model, so that widget.js does the rest.

import { render } from "./widget.js";

class ServedModel {
  listeners = new EventTarget();
  comm_live = true;
  sent = Promise.resolve(); // requests go one after another, so that they arrive in order
  widget_manager = { get_model: async (id) => (id === this.id ? this : await new ServedModel(id).fetch({})) };

  constructor(id) {
    Object.assign(this, { id, state: {} });
  }

  get(name) {
    return this.state[name];
  }

  on(event, listener) {
    listener.wrapped ??= ({ detail }) => listener(...detail);
    this.listeners.addEventListener(event, listener.wrapped);
  }

  off(event, listener) {
    this.listeners.removeEventListener(event, listener.wrapped);
  }

  emit(event, ...detail) {
    this.listeners.dispatchEvent(new CustomEvent(event, { detail }));
  }

  async fetch({ action, ticket }) {
    const body = JSON.stringify({ view: this.id, action, known: this.known ?? {} });
    const { state, known, download, content } = await (await fetch(location.href, { method: "POST", body })).json();
    Object.assign(this.state, state);
    Object.assign(this, { known, id: this.state._header.model });
    for (const name of Object.keys(state)) this.emit(`change:${name}`);
    const buffers = download ? [Uint8Array.from(atob(content), (char) => char.charCodeAt(0))] : [];
    this.emit("msg:custom", { done: ticket, download }, buffers);
    return this;
  }

  send(message) {
    this.sent = this.sent.then(() => this.fetch(message)).catch(() => {
      this.comm_live = false;
      this.emit("comm_live_update");
    });
  }
}

const words = { gone: "jitscope has ended. Run the command again.", waiting: "Working…" };
// Each tab has a view of its own. The name is stored only across a reload, since a duplicated tab copies the storage.
const tab = sessionStorage.getItem(location.search) ?? "";
const served = await new ServedModel(tab).fetch({});
sessionStorage.removeItem(location.search);
addEventListener("pagehide", () => sessionStorage.setItem(location.search, served.id));
render({ model: served, el: document.querySelector("main"), words });
document.querySelector(".jitscope").focus();
