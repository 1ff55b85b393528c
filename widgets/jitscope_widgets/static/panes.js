// One canvas, or two that show the picture of a diff as before and as after, and that move together.
// The picture of two runs has a box for each instead. Each canvas then shows one, and moves by itself.

import { Canvas, boundsOf, unionOf } from "./canvas.js";
import { element, setAttribute, setText } from "./dom.js";

const SIDES = ["before", "after"];
const ABSENT = { before: "added", after: "removed" };

export class Panes {
  isSplit = false;

  constructor(send, hasFocus) {
    this.canvases = SIDES.map(() => new Canvas(send, hasFocus));
    [this.main, this.second] = this.canvases;
    this.titles = SIDES.map((side) => element("div", { class: `js-pane-title js-${side}` }));
    for (const canvas of this.canvases) canvas.onStart = () => queueMicrotask(() => this.centre(false));
  }

  show(titles, picture, marks) {
    const { main, second } = this;
    const { sighting } = main;
    const wasHidden = this.wasHidden;
    this.wasHidden = main.element.hidden;
    const isRearranged = this.split(titles) || wasHidden !== this.wasHidden;
    for (const canvas of this.canvases) canvas.camera.partner = null; // each keeps its own picture still
    const shown = this.isSplit ? this.canvases : [main];
    for (const canvas of shown) {
      const isNew = canvas.picture !== picture;
      if (isNew) canvas.draw(picture);
      if (isNew || canvas.marks !== marks) canvas.paint(marks);
      Object.assign(canvas, { picture, marks });
    }
    for (const canvas of shown) {
      canvas.follow(marks); // which measures, so both are painted first
      if (isRearranged) canvas.start();
    }
    main.element.parentElement?.querySelector(".js-modules")?.follow(main.groups);
    main.element.parentElement?.classList.toggle("js-runs", main.isCropped);
    if (!this.isSplit || main.isCropped) return;
    second.camera.place(second.camera.x, main.camera.y, main.camera.scale, true);
    if (sighting !== main.sighting) this.centre(true);
    [main.camera.partner, second.camera.partner] = [second.camera, main.camera];
  }

  /** Gives whether the number of panes changed. */
  split(titles) {
    const was = this.isSplit;
    this.isSplit = titles.length > 0;
    this.canvases.forEach(({ element: pane }, at) => {
      setAttribute(pane, "data-side", this.isSplit && SIDES[at]);
      setText(this.titles[at], titles[at] ?? "");
    });
    if (this.isSplit && !was) this.main.element.after(this.second.element, ...this.titles);
    if (was && !this.isSplit) for (const each of [this.second, ...this.titles]) each.remove();
    return was !== this.isSplit;
  }

  /** The two sides of a change stand abreast in the picture, so each pane pans across to its own. */
  centre(smooth) {
    if (!this.isSplit || this.main.isCropped) return;
    for (const { camera, element: pane, inSight, groups } of this.canvases) {
      const isThere = (group) => group.dataset.state !== ABSENT[pane.dataset.side];
      const all = unionOf(groups.filter(isThere));
      const own = inSight.filter(isThere);
      if (!all) continue;
      const fits = all.width * camera.scale <= pane.clientWidth;
      const around = fits ? all : (unionOf(own) ?? (inSight.length ? boundsOf(inSight[0]) : all));
      const x = pane.clientWidth / 2 - (around.x + around.width / 2) * camera.scale;
      camera.place(x, camera.y, camera.scale, smooth);
    }
  }

  close() {
    for (const canvas of this.canvases) canvas.close();
  }
}
