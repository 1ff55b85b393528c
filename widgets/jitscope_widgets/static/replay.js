// The host of an exported file. It answers the shell's actions from the recording that offline/recorder.py made.

import { named } from "./dom.js";

const ROOT = -1;
const LISTED_MATCHES = 30;
const OWN_ACTIONS = ["select", "go", "toggle", "follow", "sibling", "search"];

/** A table that is stored as a list of changes, at any place in that list. */
class Timeline {
  at = -1;
  table = new Map();

  constructor(changes) {
    this.changes = changes;
  }

  seek(place) {
    if (place < this.at) Object.assign(this, { at: -1, table: new Map() });
    while (this.at < place) {
      for (const [key, item] of Object.entries(this.changes[++this.at] ?? {})) {
        if (item === null) this.table.delete(Number(key));
        else this.table.set(Number(key), item);
      }
    }
    return this.table;
  }
}

export class Replay {
  state = { _error: {}, _found: {} };
  selected = [];
  inSight = [];
  matches = [];
  fan = [];
  sighting = 0;
  inspection = null;
  notice = "";

  /** `changed` hears the names of the state that changed, and what the file could not do. */
  constructor(recording, changed) {
    Object.assign(this, recording, { changed });
    this.marks = new Timeline(this.frames.map((frame) => frame.marks));
    this.treeLine = new Timeline(this.trees);
    this.byKey = new Map(this.frames.map((frame, at) => [frame.key.join(), at]));
    this.enter(this.start.key);
    if (this.picture) {
      this.picture = this.pictures[this.start.picture];
      if (this.start.selected.length && !this.selected.length) this.go({ id: this.start.selected[0] });
    }
    this.publish();
  }

  get(name) {
    return this.state[name];
  }

  send({ name, arguments: values }) {
    this.notice = this.toggled = "";
    const at = this.dials.findIndex((dial) => dial.action === name);
    const tour = this.expand(this.frame.tour);
    if (at >= 0) this.turn(at, values[this.dials[at].argument]);
    else if (name === tour?.move || name === tour?.go) this.travel(tour, name, values);
    else if (OWN_ACTIONS.includes(name)) this[name](values);
    this.changed(this.publish(), this.notice);
  }

  // Frames.

  turn(at, value) {
    const { argument, values } = this.dials[at];
    let place = argument ? values.indexOf(value) : (this.frame.key[at] + 1) % values.length;
    if (place < 0) {
      this.notice = "This file does not go that far.";
      place = typeof value !== "number" ? this.frame.key[at] : Math.max(0, values.findLastIndex((each) => each < value));
    }
    this.enter(this.frame.key.with(at, place));
  }

  enter(key) {
    const before = this.frame;
    this.place = this.byKey.get(key.join());
    this.frame = this.frames[this.place];
    this.inspection = null;
    const own = this.pictures[this.frame.picture];
    if (!own) return;
    this.tree = this.treeLine.seek(own.sheet);
    const { selected, inSight } = this.frame;
    const keepsInspecting = this.dials.every((dial) => !dial.turned_by && !dial.headings?.length);
    const kept = before?.selected.length ? [] : this.selected.filter((id) => this.tree.has(id));
    this.selected = selected.length ? selected : kept;
    const shows = (picture) => inSight.map((id) => this.shownAs(id, picture)).join();
    if (this.picture?.sheet !== own.sheet || shows(this.picture) !== shows(own)) {
      const fitting = (picture) => picture.sheet === own.sheet && shows(picture) === shows(own);
      this.picture = this.picture ? this.nearest(this.picture.opened, fitting) : own;
    }
    this.lookAt(inSight);
    if (keepsInspecting && kept.length && !selected.length) this.select({ id: kept[0] });
  }

  /** Gives whether the name of a part turned a dial. */
  turnToName(id) {
    const name = this.parts[id][0];
    const at = this.dials.findIndex((dial) => dial.turned_by === "name" && dial.values.includes(name));
    if (at >= 0) this.turn(at, name);
    return at >= 0;
  }

  // Folding.

  parentOf(id) {
    return this.tree.get(id)?.[0] ?? ROOT;
  }

  /** The part whose box stands for this one in a picture. */
  shownAs(id, picture = this.picture) {
    let shown = this.tree.get(id)?.[1] ? this.parentOf(id) : id;
    for (let box = this.parentOf(shown); box !== ROOT; box = this.parentOf(box)) {
      if (!picture.opened.includes(box)) shown = box;
    }
    return shown;
  }

  holds(box, id) {
    while (id !== ROOT && id !== box) id = this.parentOf(id);
    return id === box;
  }

  /** Of the recorded pictures that `fit`, the one whose open boxes differ least from those wanted. */
  nearest(opened, fits) {
    const wanted = new Set(opened);
    let [best, least] = [null, Infinity];
    for (const picture of this.pictures) {
      if (!fits(picture)) continue;
      const distance = picture.opened.reduce((sum, box) => sum + (wanted.has(box) ? -1 : 1), 0);
      if (distance < least) [best, least] = [picture, distance];
    }
    return best;
  }

  refold(opened, fits) {
    const found = this.nearest(opened, (picture) => picture.sheet === this.picture.sheet && fits(picture));
    if (found) this.picture = found;
    else this.notice = "This file does not hold that picture. The note below says what was left out.";
  }

  toggle({ id = null }) {
    if (id === null && !this.selected.length) return;
    let box = id ?? this.shownAs(this.selected[0]);
    if (this.turnToName(box) || !this.tree.has(box)) return;
    const isBox = [...this.tree.values()].some(([parent, quiet]) => parent === box && !quiet);
    if (id === null && !isBox) box = this.parentOf(box);
    if (box === ROOT || (id !== null && !isBox && !this.picture.svg.includes('class="folded'))) return;
    const { opened } = this.picture;
    const opens = !opened.includes(box);
    const wanted = opens ? [...opened, box] : opened.filter((each) => !this.holds(box, each));
    this.refold(wanted, (picture) => picture.opened.includes(box) === opens && this.shownAs(box, picture) === box);
    this.toggled = this.parts[box][0];
  }

  // Selection.

  lookAt(ids) {
    this.inSight = ids;
    this.sighting += 1;
  }

  select({ id = null }) {
    const inspection = this.inspections[id]?.findLast(({ frame }) => frame <= this.place) ?? this.inspections[id]?.[0];
    const turns = inspection?.turns ?? this.dials.map(() => null);
    const key = this.frame.key.map((place, at) => {
      const wanted = at in turns ? this.dials[at].values.indexOf(turns[at]) : -1;
      return wanted < 0 ? place : wanted;
    });
    this.place = this.byKey.get(key.join());
    this.frame = this.frames[this.place];
    this.selected = id === null ? [] : [id];
    this.inspection = id === null ? null : inspection?.page ? inspection : { missing: this.parts[id] };
  }

  go({ id }) {
    if (!this.tree.has(id) || (this.tree.get(id)[1] && this.turnToName(id))) return;
    this.select({ id });
    const box = this.tree.get(id)[1] ? this.parentOf(id) : id;
    if (this.shownAs(box) !== box) this.refold(this.picture.opened, (picture) => this.shownAs(box, picture) === box);
    this.lookAt([id]);
  }

  travel({ stops, move, argument }, name, values) {
    const here = stops.findIndex(([, id]) => id === this.selected[0]);
    const next = (here < 0 && values.by < 0 ? -1 : here + values.by) % stops.length;
    const stop = name === move ? stops.at(next) : stops.find(([key]) => key === values[argument]);
    if (stop) this.go({ id: stop[1] });
  }

  follow({ way }) {
    const numbers = (pattern) => [...this.picture.svg.matchAll(pattern)].map((found) => found.slice(1).map(Number));
    const here = this.selected.length ? this.shownAs(this.selected[0]) : null;
    const edges = numbers(/data-from="(\d+)" data-to="(\d+)"/g).map((ends) => (way > 0 ? ends : ends.reverse()));
    this.fan = [...new Set(edges.filter(([near, far]) => this.holds(here, near) && !this.holds(here, far)).map(([, far]) => far))];
    const id = here === null ? numbers(/data-id="(\d+)"/g)[0]?.[0] : this.fan[0];
    if (id !== undefined) this.go({ id });
  }

  sibling({ by }) {
    const at = this.fan.indexOf(this.selected[0]);
    if (at >= 0) this.go({ id: this.fan.at((at + by) % this.fan.length) });
  }

  search({ query, listed = LISTED_MATCHES }) {
    const wanted = query.trim().toLowerCase();
    const known = wanted ? [...this.tree.keys()].filter((id) => this.parts[id][2] !== null) : [];
    const words = (id) => `${this.parts[id][0]}\n${this.parts[id][2]}`;
    let found = known.filter((id) => words(id).toLowerCase().includes(wanted));
    if (!found.length) {
      const pattern = patternOf(query.trim());
      found = known.filter((id) => pattern?.test(words(id)));
    }
    const rank = (id) => {
      const [name, label] = this.parts[id];
      return 4 * (name !== query.trim()) + 2 * (label.toLowerCase() !== wanted) + this.tree.get(id)[1];
    };
    this.matches = found.sort((a, b) => rank(a) - rank(b) || a - b);
    const entries = this.matches.slice(0, listed).map((id) => ({
      spans: titleOf(this.parts[id]),
      action: named("go", { id }),
      depth: 0,
    }));
    this.found = { query, count: found.length, entries };
  }

  // The state that the shell reads.

  page() {
    const { inspection, frame, pool } = this;
    const page = { ...frame.page };
    if (inspection?.frame === this.place) return { ...page, ...inspection.page };
    if (!inspection?.page) return page;
    const own = inspection.page._right;
    if (this.dials.some((dial) => dial.headings === null)) {
      const common = this.frames[inspection.frame].page._right;
      return { ...page, _right: [...own.filter((number) => !common.includes(number)), ...page._right] };
    }
    const headings = this.dials.flatMap((dial) => dial.headings);
    const topic = (number) => headings.find((heading) => pool[number].heading?.startsWith(heading));
    const refresh = (old) => (topic(old) ? page._right.filter((number) => topic(number) === topic(old)) : old);
    return { ...page, _right: own.flatMap(refresh) };
  }

  /** A piece of the pool, with all that it refers to. */
  expand(data) {
    if (Array.isArray(data)) return data.map((item) => this.expand(item));
    if (data === null || typeof data !== "object") return data;
    if (Array.isArray(data.$)) return data.$.map((number) => this.expand(this.pool[number]));
    if ("$" in data) return this.expand(this.pool[data.$]);
    return Object.fromEntries(Object.entries(data).map(([name, item]) => [name, this.expand(item)]));
  }

  /** Gives the names of the state that changed. */
  publish() {
    const { picture, state } = this;
    const next = Object.fromEntries(Object.entries(this.page()).map(([name, $]) => [name, this.expand({ $ })]));
    if (this.inspection?.missing) {
      const remark = [{ text: "This file does not hold more about it.", style: "muted" }];
      next._right = [{ type: "line", spans: titleOf(this.inspection.missing), large: true }, { type: "line", spans: remark }];
    }
    if (picture) {
      const shown = (ids) => [...new Set(ids.filter((id) => this.tree.has(id)).map((id) => this.shownAs(id)))];
      const states = this.frame.marks ? Object.fromEntries(this.marks.seek(this.place)) : picture.states;
      const [selected, matches, inSight] = [this.selected, this.matches, this.inSight].map(shown);
      const doubleClick = this.dials.some((dial) => dial.turned_by === "name") && "toggle";
      next._marks = { states, selected, matches, inSight, sighting: this.sighting, doubleClick };
      if (picture.svg !== state._picture?.svg) next._picture = { ...picture, toggled: this.toggled };
    }
    if (this.found && this.found !== state._found) next._found = this.found;
    Object.assign(state, next);
    return new Set(Object.keys(next));
  }
}

function titleOf([name, label]) {
  return [{ text: label, style: "strong" }, { text: ` ${name}`, style: "muted" }];
}

function patternOf(query) {
  try {
    return new RegExp(query, "im");
  } catch {
    return null;
  }
}
