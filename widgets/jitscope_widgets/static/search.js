// The search field and its list of matches. Python searches, since most nodes are not on the page.

import { element, named } from "./dom.js";
import { entryElement, scrollToChosen } from "./sections.js";

export class Search {
  found = { query: "", count: 0, entries: [] };
  chosen = -1;
  asked = "";
  enterPending = false; // Enter was pressed before the matches came

  /** `leave` hands the focus back to the view. */
  constructor(send, leave) {
    Object.assign(this, { send, leave });
    this.input = element("input", {
      type: "search",
      placeholder: "/ search",
      "aria-label": "Search",
      spellcheck: "false",
      oninput: () => this.ask(),
      onkeydown: (event) => this.press(event),
    });
    this.list = element("div", {
      class: "js-matches",
      role: "listbox",
      "aria-label": "Matches",
      hidden: true,
      onpointerdown: (event) => event.preventDefault(), // the field keeps the focus, so the list stays for the click
    });
    this.element = element("div", { class: "js-search" }, this.input, this.list);
  }

  ask() {
    this.asked = this.input.value;
    this.send(named("search", { query: this.asked }), true);
  }

  show(found) {
    if (found.query === undefined) return;
    const isTyped = this.input.matches(":focus");
    if (!isTyped && found.query !== this.input.value) {
      this.input.value = this.asked = found.query;
      if (found.query && this.element.closest(".jitscope:focus-within")) this.input.focus({ preventScroll: true });
    }
    this.found = found;
    this.chosen = -1;
    this.redraw();
    if (this.enterPending && found.query === this.asked) {
      this.enterPending = false;
      this.choose(0);
    }
  }

  redraw() {
    const { query, count, entries } = this.found;
    const go = (action) => {
      this.send(action);
      this.leave();
    };
    const total = `${count.toLocaleString("en")} ${count === 1 ? "match" : "matches"}`;
    this.list.hidden = !query.trim();
    this.list.replaceChildren(
      element("div", { class: "js-entry js-muted" }, count > entries.length ? `${entries.length} of ${total}` : total),
      ...entries.map((entry, at) => entryElement({ ...entry, current: at === this.chosen }, go)),
    );
    scrollToChosen(this.list);
  }

  choose(at) {
    const { entries } = this.found;
    if (!entries.length) return;
    this.chosen = (at + entries.length) % entries.length;
    this.send(entries[this.chosen].action, true);
    this.redraw();
  }

  press(event) {
    if (event.key === "Escape") {
      this.input.value = "";
      this.ask();
      this.leave();
    } else if (event.key === "Enter" && this.found.query !== this.asked) this.enterPending = true;
    else if (event.key === "Enter" || event.key === "ArrowDown") this.choose(this.chosen + 1);
    else if (event.key === "ArrowUp") this.choose(Math.max(this.chosen, 0) - 1);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
