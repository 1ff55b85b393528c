// The picture. Python draws it; here it is recoloured, clicked on, and kept still when it is replaced.

import { Camera } from "./camera.js";
import { element, named, setAttribute, setText } from "./dom.js";

const HURRY_MS = 180; // moves that follow each other faster than a glide ends are shown at once
const FRAME_MARGIN = 50;
const LEAST_SCALE = 0.45;

export class Canvas {
  groups = []; // the <g> of every box, and of every frame's header
  edges = [];
  selected = [];
  inSight = [];
  sighting = 0;
  sightedAt = -Infinity;

  constructor(send, hasFocus) {
    this.send = send;
    this.sheet = element("div", { class: "js-sheet" });
    this.element = element("div", { class: "js-canvas", onclick: (event) => this.click(event) }, this.sheet);
    this.camera = new Camera(this.element, this.sheet, hasFocus);
    this.resizing = new ResizeObserver(() => this.resized());
    this.resizing.observe(this.element);
  }

  /** A picture that the user has moved keeps its middle in the middle. */
  resized() {
    const { camera, width: before } = this;
    this.width = this.element.clientWidth;
    if (!camera.moved) this.start();
    else if (before && this.width && (this.isCropped || !this.element.dataset.side)) camera.place(camera.x + (this.width - before) / 2, camera.y);
  }

  start() {
    if (!this.element.clientWidth || !this.groups.length) return;
    this.camera.start();
    this.onStart?.();
    const top = this.groups.reduce((a, b) => (boundsOf(b).y < boundsOf(a).y ? b : a));
    this.camera.show(this.frameSelection() ?? unionOf(this.inSight) ?? boundsOf(top), false);
  }

  /** What to show of a selected place: all of it, zoomed out if both its sides need that, or else the selected box. */
  frameSelection() {
    const selected = this.inSight.find((group) => group.matches(".js-selected"));
    if (!selected) return null;
    const { clientWidth, clientHeight, dataset } = this.element;
    const all = unionOf(this.inSight);
    const needed = Math.min(dataset.side ? 1 : (clientWidth - FRAME_MARGIN) / all.width, (clientHeight - FRAME_MARGIN) / all.height);
    if (needed >= this.camera.scale) return all;
    const hasBothSides = ["added", "removed"].every((state) => this.inSight.some((group) => group.dataset.state === state));
    if (!hasBothSides || needed < LEAST_SCALE) return boundsOf(selected);
    this.camera.fit(needed, false);
    return all;
  }

  /** Replace the picture. The selected node, or else the box that was opened or closed, stays where it is. */
  draw({ svg, toggled }) {
    const { camera } = this;
    const visible = this.groups.filter((group) => group.dataset.node !== undefined && camera.sees(boundsOf(group)));
    const selected = visible.filter((group) => group.classList.contains("js-selected"));
    const anchors = [...selected, ...visible.filter((group) => group.dataset.node === toggled), ...visible];
    const isFirst = !this.groups.length;

    this.sheet.innerHTML = svg; // svg.py has escaped all text
    const picture = this.sheet.firstElementChild;
    this.isCropped = cropToRun(picture, this.element.dataset.side === "after" ? 1 : 0);
    this.groups = [...picture.querySelectorAll("[data-id]")];
    this.edges = [...picture.querySelectorAll(".edge")];
    for (const badge of picture.querySelectorAll(".badge")) badge.dataset.note = badge.textContent;
    camera.width = picture.width.baseVal.value;
    camera.height = picture.height.baseVal.value;
    const subject = picture.dataset.subject;
    const isAnother = subject !== this.subject;
    this.subject = subject;
    if (isAnother) [camera.moved, this.inSight] = [false, []];
    if (isFirst || isAnother) return this.start();

    camera.moved = true;
    const byName = new Map(this.groups.map((group) => [group.dataset.node, group]));
    const anchor = anchors.find((group) => byName.has(group.dataset.node));
    if (!anchor) return this.start();
    const [before, after] = [anchor, byName.get(anchor.dataset.node)].map((group) => camera.project(boundsOf(group)));
    camera.set(camera.x + before.x + before.width / 2 - after.x - after.width / 2, camera.y + before.y - after.y);
    if (toggled && byName.has(toggled) && !selected.includes(anchor)) {
      this.sheet.getBoundingClientRect(); // the glide must start from the still picture
      camera.show(boundsOf(byName.get(toggled)));
    }
  }

  paint({ states, selected, matches, inSight, doubleClick, traced = [] }) {
    const isFaded = (...ids) => traced.length > 0 && !ids.every((id) => traced.includes(Number(id)));
    if (traced.length || this.isTraced) for (const edge of this.edges) edge.classList.toggle("js-untraced", isFaded(edge.dataset.from, edge.dataset.to));
    this.isTraced = traced.length > 0;
    this.doubleClick = doubleClick;
    for (const group of this.groups) {
      const { id } = group.dataset;
      const [state, glyph, badge] = states[id] ?? [];
      const [isUntraced, isMatch] = [isFaded(id), matches.includes(Number(id))];
      const look = JSON.stringify([state, glyph, badge, isUntraced, isMatch]);
      if (look === group.look) continue;
      group.look = look;
      setAttribute(group, "data-state", state);
      group.classList.toggle("js-untraced", isUntraced && !group.matches(".frame, .header"));
      group.classList.toggle("js-match", isMatch);
      for (const text of group.querySelectorAll(".glyph")) setText(text, glyph ?? "");
      for (const text of group.querySelectorAll(".badge")) setText(text, badge || text.dataset.note);
    }
    this.highlight(selected);
    this.inSight = this.groups.filter((group) => group.dataset.node && inSight.includes(Number(group.dataset.id)));
  }

  /** Pan to what is to be in sight, once for each sighting. */
  follow({ inSight, sighting }) {
    if (sighting !== this.sighting && this.inSight.length) {
      const all = unionOf(this.inSight);
      const { width, height } = this.camera.project(all);
      const { clientWidth, clientHeight } = this.element; // so the page is laid out now, while the next frame is awaited
      const fits = height < clientHeight && (this.element.dataset.side || width < clientWidth);
      const first = this.inSight.find((group) => Number(group.dataset.id) === inSight[0]) ?? this.inSight[0];
      this.camera.show(fits ? all : boundsOf(first), performance.now() - this.sightedAt > HURRY_MS);
      this.sightedAt = performance.now();
    }
    this.sighting = sighting;
  }

  /** Mark the selected boxes, with their producers and consumers. */
  highlight(ids) {
    if (!ids.length && !this.selected.length) return;
    this.selected = ids;
    const selected = new Set(ids.map(String));
    const near = new Set();
    for (const edge of this.edges) {
      const { from, to } = edge.dataset;
      const touches = selected.has(from) || selected.has(to);
      edge.classList.toggle("js-near", touches);
      if (touches) near.add(from).add(to);
    }
    for (const group of this.groups) {
      const { id } = group.dataset;
      group.classList.toggle("js-selected", selected.has(id));
      group.classList.toggle("js-near", near.has(id) && !selected.has(id));
    }
  }

  click(event) {
    const op = event.detail === 2 && this.doubleClick && event.target.closest(".op");
    if (op) return this.send(named(this.doubleClick, { id: Number(op.dataset.id) }));
    if (this.camera.dragged || event.detail > 1) return; // a double click must not undo its own first click
    const group = event.target.closest("[data-id], [data-stub]");
    if (group?.dataset.stub) return this.send(named("go", { id: Number(group.dataset.stub) }));
    const id = group ? Number(group.dataset.id) : null;
    const folds = group?.matches(".folded") || (group?.matches(".header") && event.target.matches(".label"));
    if (event.target.matches("[data-state=composite] .glyph")) return this.send(named("open", { id }));
    if (folds && !event.shiftKey) return this.send(named("toggle", { id }));
    this.highlight(group ? [id] : []); // at once, since the kernel may be busy
    this.send(named("select", { id }));
  }

  remove() {
    this.element.remove();
    this.sheet.replaceChildren();
    Object.assign(this, { groups: [], edges: [], inSight: [], picture: null });
  }

  close() {
    this.resizing.disconnect();
  }
}

/** Of a picture of two runs, leave only what is in the box of one. Gives false for any other picture. */
function cropToRun(picture, side) {
  const frame = picture.querySelectorAll(".frame.run")[side];
  if (!frame) return false;
  const { x, y, width, height } = boundsOf(frame);
  const isInside = (box) => box.x >= x && box.x <= x + width && box.y >= y && box.y <= y + height;
  for (const group of picture.querySelectorAll("[data-id], [data-stub]")) {
    if (group.matches(".run") || !isInside(boundsOf(group))) group.remove();
  }
  const kept = new Set([...picture.querySelectorAll("[data-id]")].map((group) => group.dataset.id));
  for (const edge of picture.querySelectorAll(".edge")) if (!kept.has(edge.dataset.to)) edge.remove();
  const size = { viewBox: `${x} ${y} ${width} ${height}`, width, height };
  for (const [name, value] of Object.entries(size)) picture.setAttribute(name, value);
  return true;
}

/** Read from the markup, so that it works while the view is not on the page. */
export function boundsOf(group) {
  const { e: x, f: y } = group.transform.baseVal.getItem(0).matrix;
  const rectangle = group.querySelector("rect");
  const origin = group.ownerSVGElement.viewBox.baseVal;
  return { x: x - origin.x, y: y - origin.y, width: rectangle?.width.baseVal.value ?? 0, height: rectangle?.height.baseVal.value ?? 0 };
}

export function unionOf(groups) {
  if (!groups.length) return null;
  const all = groups.map(boundsOf);
  const [x, y] = [Math.min(...all.map((each) => each.x)), Math.min(...all.map((each) => each.y))];
  const right = Math.max(...all.map((each) => each.x + each.width));
  const bottom = Math.max(...all.map((each) => each.y + each.height));
  return { x, y, width: right - x, height: bottom - y };
}
