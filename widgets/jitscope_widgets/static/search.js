// The search field and its list of matches. Python searches, since most nodes are not on the page.

import { element, named } from "./dom.js";
import { entryElement, scrollToChosen } from "./sections.js";

export class Search {
  found = { query: "", count: 0, entries: [] };
  chosen = -1;
  wanted = null;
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
      onscroll: ({ target }) => target.scrollTop + 2 * target.clientHeight > target.scrollHeight && this.askForMore(this.wanted),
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
    const isLonger = found.query === this.found.query && found.entries.length > this.found.entries.length;
    const { wanted } = this;
    Object.assign(this, { found, wanted: null, chosen: isLonger ? this.chosen : -1 });
    this.redraw(!isLonger);
    if (isLonger && wanted !== null) this.choose(Math.min(wanted, found.count));
    if (this.enterPending && found.query === this.asked) {
      this.enterPending = false;
      this.choose(0);
    }
  }

  /** Ask for a longer list, and then choose the match that is `wanted`, if any. */
  askForMore(wanted = null) {
    const { query, count, entries } = this.found;
    this.wanted = wanted;
    if (count > entries.length) this.send(named("search", { query, listed: 2 * entries.length }), true);
  }

  redraw(follows = true) {
    const { query, count, entries } = this.found;
    const go = (action) => {
      this.send(action);
      this.leave();
    };
    const total = `${count.toLocaleString("en")} ${count === 1 ? "match" : "matches"}`;
    this.list.hidden = !query.trim();
    const { scrollTop } = this.list;
    this.list.replaceChildren(
      element("div", { class: "js-entry js-muted" }, count > entries.length ? `${entries.length} of ${total}` : total),
      ...entries.map((entry, at) => entryElement({ ...entry, current: at === this.chosen }, go)),
    );
    this.list.scrollTop = scrollTop;
    if (follows) scrollToChosen(this.list);
  }

  choose(at) {
    const { count, entries } = this.found;
    if (!entries.length) return;
    if (at >= entries.length && at < count) return this.askForMore(at);
    this.chosen = (at + entries.length) % entries.length;
    this.send(entries[this.chosen].action, true);
    this.redraw();
  }

  press(event) {
    if (event.key === "Escape") {
      this.input.value = "";
      this.ask();
      this.leave();
    } else if (event.shiftKey && event.key === "Enter") return;
    else if (event.key === "Enter" && this.found.query !== this.asked) this.enterPending = true;
    else if (event.key === "Enter" || event.key === "ArrowDown") this.choose((this.wanted ?? this.chosen) + 1);
    else if (event.key === "ArrowUp") this.choose(Math.max(this.chosen, 0) - 1);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
