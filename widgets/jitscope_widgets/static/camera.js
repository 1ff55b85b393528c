// Pan and zoom, by a CSS transform on the sheet that holds the picture.

import { clamp } from "./dom.js";

export const READABLE_SCALE = 0.85; // labels of 13 px show at 11 px
const SIGHT_MARGIN = 24;
const DRAG_THRESHOLD = 4;
const WHEEL_REST_MS = 150;

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  width = 0; // of the picture
  height = 0;
  moved = false; // by the user
  dragged = false; // since the pointer last went down
  partner = null; // a camera that makes each move of this one too

  /** `hasFocus` says whether the wheel is ours. If it is not, it scrolls the page. */
  constructor(viewport, sheet, hasFocus) {
    this.viewport = viewport;
    this.sheet = sheet;
    viewport.addEventListener("pointerdown", (event) => this.drag(event));
    viewport.addEventListener("wheel", (event) => (hasFocus() || event.ctrlKey) && this.wheel(event), {
      passive: false,
    });
  }

  set(x, y, scale = this.scale, smooth = false) {
    const { partner } = this;
    if (partner) {
      partner.moved ||= this.moved;
      partner.place(x + ((partner.x - this.x) * scale) / this.scale, y, scale, smooth);
    }
    this.place(x, y, scale, smooth);
  }

  place(x, y, scale = this.scale, smooth = false) {
    Object.assign(this, { x, y, scale });
    this.sheet.classList.toggle("js-gliding", smooth);
    this.sheet.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
  }

  /** Show the whole picture, or its top if the whole would be smaller than `least`. */
  fit(least = 0.02, smooth = true) {
    const { clientWidth, clientHeight } = this.viewport;
    const scale = clamp(Math.min(clientWidth / this.width, clientHeight / this.height), least, 1);
    const y = Math.max(0, (clientHeight - this.height * scale) / 2);
    this.set((clientWidth - this.width * scale) / 2, y, scale, smooth);
  }

  start() {
    this.fit(READABLE_SCALE, false);
  }

  zoom(factor, x = this.viewport.clientWidth / 2, y = this.viewport.clientHeight / 2) {
    const scale = clamp(this.scale * factor, 0.02, 4);
    const ratio = scale / this.scale;
    this.moved = true;
    this.set(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  /** A rectangle of the picture, in the viewport's coordinates. */
  project({ x, y, width, height }) {
    const { scale } = this;
    return { x: this.x + x * scale, y: this.y + y * scale, width: width * scale, height: height * scale };
  }

  sees(rectangle) {
    const { x, y, width, height } = this.project(rectangle);
    return x + width > 0 && y + height > 0 && x < this.viewport.clientWidth && y < this.viewport.clientHeight;
  }

  /** Pan as little as brings a rectangle into sight, or centre on it if it is out of sight altogether. */
  show(rectangle, smooth = true) {
    const { clientWidth, clientHeight } = this.viewport;
    const { x, y, width, height } = this.project(rectangle);
    const far = !this.sees(rectangle);
    const shift = (start, length, room) => {
      if (!far && start >= 0 && start + length <= room) return 0;
      if (length > room - 2 * SIGHT_MARGIN) return null;
      if (far) return (room - length) / 2 - start;
      return clamp(start, SIGHT_MARGIN, room - SIGHT_MARGIN - length) - start;
    };
    const across = shift(x, width, clientWidth) ?? (clientWidth - width) / 2 - x;
    const down = shift(y, height, clientHeight) ?? (far ? SIGHT_MARGIN : clamp(y, 0, SIGHT_MARGIN)) - y;
    if (across || down) this.set(this.x + across, this.y + down, this.scale, smooth);
  }

  wheel(event) {
    event.preventDefault();
    this.sheet.classList.add("js-wheeling"); // the picture moves as a bitmap, and is drawn sharp when the wheel rests
    clearTimeout(this.resting);
    this.resting = setTimeout(() => this.sheet.classList.remove("js-wheeling"), WHEEL_REST_MS);
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.viewport.getBoundingClientRect();
      this.zoom(Math.exp(-clamp(event.deltaY * unit, -25, 25) / 100), event.clientX - left, event.clientY - top);
    } else {
      this.pan(this.x - event.deltaX * unit, this.y - event.deltaY * unit);
    }
  }

  /** Move the picture, but never wholly out of the viewport. */
  pan(x, y) {
    const keep = 2 * SIGHT_MARGIN;
    this.moved = true;
    this.set(
      clamp(x, keep - this.width * this.scale, this.viewport.clientWidth - keep),
      clamp(y, keep - this.height * this.scale, this.viewport.clientHeight - keep),
    );
  }

  drag(down) {
    if (down.button !== 0) return;
    const [x, y] = [this.x - down.clientX, this.y - down.clientY];
    const listening = new AbortController();
    const options = { signal: listening.signal };
    const move = (event) => {
      this.dragged ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > DRAG_THRESHOLD;
      if (!this.dragged) return;
      this.viewport.classList.add("js-dragging");
      this.pan(x + event.clientX, y + event.clientY);
    };
    const end = () => {
      listening.abort();
      this.viewport.classList.remove("js-dragging");
    };
    this.dragged = false;
    window.addEventListener("pointermove", move, options);
    window.addEventListener("pointerup", end, options);
    window.addEventListener("pointercancel", end, options);
  }
}
