// The pages that frame/ahead.py sends ahead of time. A move whose page is here repaints with no word from the kernel.

import { named } from "./dom.js";

const REST_MS = 600; // longer than between taps of a key, since the notebook takes two frames to show a new still picture
const PAUSE_MS = 200;
const DUE_MS = 500; // for so long, pages that were asked for are worth waiting for
const AMPLE = 8; // so many repeats of a held key outlast the kernel's long slice of looking ahead
const RESERVE = 32; // while this many repeats of a move are here, the kernel is not asked for more
const FAR_RESERVE = 192; // the same in a pause between moves, when making pages takes no time from painting them

export class Foresight {
  pages = new Map();
  links = {}; // for each page's key, the keys that the moves lead to
  shown = null; // the foreseen page that shows in place of the kernel's, with its key
  ticket = null; // of the request for pages that is under way
  isWanting = true;
  isYielding = false; // to the user's other actions, such as a drag of the slider, until they rest
  isPaused = false; // between moves
  isHeld = false; // a key is repeating
  isHurried = false; // the latest move came before any pause
  movedAt = -Infinity;
  inHand = Infinity; // how many repeats of the latest action are here, if it was a move
  untold = []; // moves that the kernel has yet to hear of

  /** `changed` hears the names of the state that a move changed. `rested` is called when nothing has for a while. */
  constructor(model, changed, rested) {
    Object.assign(this, { model, changed, rested });
  }

  get here() {
    return this.model.get("_here") ?? { moves: [] };
  }

  /** The milliseconds for which a move had better wait for pages. The kernel would not get to it any sooner. */
  get patience() {
    return this.ticket === null ? 0 : Math.max(0, this.askedAt + DUE_MS - performance.now());
  }

  /** The state that is to show. An equal picture stays the same object, so that it is not drawn again. */
  get(name) {
    const item = this.shown?.page[name] ?? this.model.get(name);
    if (name !== "_picture") return item;
    if (item?.svg !== this.picture?.svg || item?.notice !== this.picture?.notice) this.picture = item;
    return this.picture;
  }

  /** The place of an action among the moves, or -1. */
  placeOf(action) {
    const text = JSON.stringify(action?.arguments);
    return this.here.moves.findIndex((move) => move.name === action?.name && JSON.stringify(move.arguments) === text);
  }

  /** Show the page that an action leads to. Gives false if that page is not here. */
  follow(action) {
    const key = this.links[this.shown?.key ?? this.here.key]?.[this.placeOf(action)];
    if (!this.pages.has(key) || this.model.get("_error").message) return false;
    const page = this.pages.get(key);
    this.show({ key, page: { ...page, _marks: { ...page._marks, sighting: this.get("_marks").sighting + 1 } } });
    this.untold.push(action);
    this.isHurried = performance.now() < this.movedAt + PAUSE_MS;
    Object.assign(this, { isYielding: false, isPaused: false, movedAt: performance.now() });
    clearTimeout(this.pausing);
    this.pausing = setTimeout(() => this.pause(), PAUSE_MS);
    this.inHand = this.reserve(action, RESERVE);
    this.stir(this.inHand < RESERVE);
    return true;
  }

  pause() {
    Object.assign(this, { isPaused: true, isHurried: false });
    this.isWanting ||= this.here.moves.some((move) => this.reserve(move, FAR_RESERVE) < FAR_RESERVE);
    this.speak();
  }

  /** How often a move can be repeated from the pages that are here, up to a limit. */
  reserve(action, limit) {
    const place = this.placeOf(action);
    let count = 0;
    for (let key = this.shown?.key ?? this.here.key; count < limit && this.pages.has(this.links[key]?.[place]); count++) key = this.links[key][place];
    return count;
  }

  /** Have the kernel make the moves that it has not heard of, and send no page for them. */
  tell() {
    if (this.untold.length) this.post("catch_up", { moves: this.untold.splice(0) });
  }

  post(name, values) {
    this.model.send({ action: named(name, values), ticket: null });
  }

  hold(isHeld) {
    if (this.isHeld && !isHeld) this.tell();
    this.isHeld = isHeld;
  }

  /** Call it when an action has gone to the kernel. */
  notice(action) {
    const isMove = this.placeOf(action) >= 0;
    this.isWanting ||= isMove;
    this.inHand = isMove ? 0 : Infinity;
    this.isYielding = !isMove && action.name !== "settle";
  }

  /** Show a foreseen page, or with null the kernel's own. */
  show(shown) {
    const names = Object.keys((shown ?? this.shown)?.page ?? {});
    const before = names.map((name) => this.get(name));
    this.shown = shown;
    this.changed(names.filter((name, at) => this.get(name) !== before[at]));
  }

  /** Call it when the view has moved or changed. */
  stir(isWanting = true) {
    if (this.here.era !== this.era) Object.assign(this, { era: this.here.era, isPaused: false, pages: new Map(), links: {} });
    this.isWanting ||= isWanting;
    clearTimeout(this.resting);
    if (this.here.moves.length) this.resting = setTimeout(this.rested, REST_MS);
  }

  /** Tell the kernel of the moves, and ask it for pages, as far as each is due. Each message has the notebook
   * repaint its kernel's status, so quick moves are kept back, if they are sure to be told before any cell runs. */
  speak(isCellAwaited) {
    if (this.isWanting && !this.isYielding && this.ticket === null && this.here.moves.length) this.ask();
    else if (!this.isHeld && !(this.isHurried && isCellAwaited)) this.tell();
  }

  ask() {
    Object.assign(this, { ticket: Math.random(), isWanting: false, askedAt: performance.now(), askedFar: this.isPaused });
    const long = this.pages.size > 0 && this.inHand >= AMPLE; // the first pages are needed soon
    this.post("look_ahead", { moves: this.untold.splice(0), ticket: this.ticket, have: [...this.pages.keys()], long, far: this.isPaused });
  }

  /** Take the kernel's reply to `ask`, unless it is for another view of the widget. */
  receive({ ticket, era, pages, links, more }) {
    if (ticket !== this.ticket) return;
    this.ticket = null;
    if (era === this.era) {
      for (const { key, before, changes } of JSON.parse(pages)) this.pages.set(key, withChanges(this.pages.get(before), changes));
      for (const key of this.pages.keys()) if (!(key in links)) this.pages.delete(key);
      const merged = ([key, next]) => [key, next.map((each, at) => each ?? this.links[key]?.[at])];
      this.links = Object.fromEntries(Object.entries(links).map(merged));
    }
    const isOvertaken = this.askedFar && !this.isPaused; // by moves, which ask again when they need to
    this.isWanting = (more && !isOvertaken) || (this.isWanting && (this.isPaused || !(this.isHeld || this.isHurried)));
  }

  /** Forget all pages, and ask for no more until the view changes. */
  close() {
    clearTimeout(this.resting);
    clearTimeout(this.pausing);
    Object.assign(this, { pages: new Map(), untold: [], ticket: null, isWanting: false });
  }
}

/** The reverse of `_changes` in frame/ahead.py. What has not changed stays the same object. */
function withChanges(old, changes) {
  if (Array.isArray(changes)) return changes[0];
  const made = Array.isArray(old) ? [...old] : { ...old };
  for (const [key, inner] of Object.entries(changes)) made[key] = withChanges(old[key], inner);
  return made;
}
