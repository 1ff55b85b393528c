// The section for a profile: a lane for each thread and stream, over real time. timeline.py packs the data.
//
// Bars that fall on the same pixels are drawn once, so the picture costs the same for any number of them.

import { clamp, element, svgElement } from "./dom.js";

const TRACK = { height: 26, bar: 18, axis: 18 };
const LEAST_BAR = 1.5; // pixels
const NEAR_BAR = 4; // a click this far from a bar still means it
const LETTER_WIDTH = 6.6;
const MOST_ARROWS = 24;
const SHORTEST_WINDOW = 1e-6; // seconds
const SPAN_CHARTS = new WeakMap(); // by the `send` of each view, so that the zoom outlives the section

function spanChartOf(send) {
  if (!SPAN_CHARTS.has(send)) SPAN_CHARTS.set(send, new SpanChart(send));
  return SPAN_CHARTS.get(send);
}

export function timelineSection(section, send) {
  return spanChartOf(send).load(section);
}

export const timelineControl = {
  make: (_current, send) => spanChartOf(send).criticalSwitch,
  update: (criticalSwitch, { selected }) => criticalSwitch.chart.select(selected),
};

class SpanChart {
  selected = [];
  onlyCritical = false;
  start = 0; // of the window, in seconds
  length = Infinity;

  constructor(send) {
    this.send = send;
    const button = (name, face, onclick) =>
      element("button", { class: "js-button", "aria-label": name, title: name, onclick }, face);
    this.criticalSwitch = button("Critical path", "Critical path", () => {
      this.onlyCritical = !this.onlyCritical;
      this.criticalSwitch.ariaPressed = String(this.onlyCritical);
      this.redraw();
    });
    Object.assign(this.criticalSwitch, { chart: this, ariaPressed: "false" });
    this.axis = svgElement("svg", { class: "js-time-axis", height: TRACK.axis });
    this.names = element("div", { class: "js-muted js-track-names" });
    this.plot = svgElement("svg", { class: "js-plot", role: "img", "aria-label": "Timeline" });
    this.tracks = element(
      "div",
      {
        class: "js-plot-frame",
        onclick: (event) => this.click(event),
        onpointerdown: (event) => (this.grip = { x: event.clientX, start: this.start, dragged: false }),
        onpointermove: (event) => this.point(event),
      },
      this.plot,
    );
    this.tracks.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    const zooms = element(
      "div",
      { class: "js-zooms" },
      button("Zoom out of the timeline", "−", () => this.zoom(0.5)),
      button("Zoom into the timeline", "+", () => this.zoom(2, this.focusShare())),
      button("Show the whole run", "all", () => this.zoom(0)),
    );
    const rows = [element("div", { class: "js-time-head" }, zooms, this.axis), this.names, this.tracks];
    this.element = element("div", { class: "js-timeline", style: `--js-lane: ${TRACK.height}px` }, rows);
    this.resizing = new ResizeObserver(() => this.draw());
    this.resizing.observe(this.tracks);
  }

  load(section) {
    const unpack = (name, Kind) => new Kind(bytesOf(section[name]).buffer);
    this.data = {
      ...section,
      starts: unpack("starts", Float64Array),
      lengths: unpack("lengths", Float32Array),
      laneOf: unpack("laneOf", Uint32Array),
      nodeOf: unpack("nodeOf", Uint32Array),
      critical: unpack("critical", Uint8Array),
      arrows: unpack("arrows", Uint32Array),
    };
    this.names.replaceChildren(...section.lanes.map((name) => element("div", { title: name }, name)));
    this.plot.setAttribute("height", section.lanes.length * TRACK.height);
    this.look(this.start, this.length);
    return this.element;
  }

  // The window.

  look(start, length) {
    const { duration } = this.data;
    this.length = clamp(length, Math.min(SHORTEST_WINDOW, duration), duration);
    this.start = clamp(start, 0, duration - this.length);
    this.redraw();
  }

  /** Zoom about the time that lies at a `share` of the width. */
  zoom(factor, share = 0.5) {
    const length = clamp(this.length / factor, SHORTEST_WINDOW, this.data.duration);
    this.look(this.start + share * (this.length - length), length);
  }

  /** Where the first selected bar in the window lies, or else the middle. */
  focusShare() {
    const at = this.data.starts.findIndex((_, span) => this.isSelected(span) && this.sees(span));
    return at < 0 ? 0.5 : clamp((this.middleOf(at) - this.start) / this.length, 0, 1);
  }

  middleOf(span) {
    return this.data.starts[span] + this.data.lengths[span] / 2;
  }

  sees(span) {
    const start = this.data.starts[span];
    return start <= this.start + this.length && start + this.data.lengths[span] >= this.start;
  }

  isSelected(span) {
    const node = this.data.nodeOf[span];
    return this.selected.some(([first, stop]) => first <= node && node < stop);
  }

  /** Outline the bars of some nodes, and pan to the first if none is in the window. */
  select(ranges) {
    if (String(ranges) === String(this.selected)) return;
    this.selected = ranges;
    if (!this.data) return;
    const { starts } = this.data;
    const first = starts.findIndex((_, span) => this.isSelected(span));
    const seen = first < 0 || starts.some((_, span) => this.isSelected(span) && this.sees(span));
    this.look(seen ? this.start : this.middleOf(first) - this.length / 2, this.length);
  }

  // The pointer.

  wheel(event) {
    const { left, width } = this.plot.getBoundingClientRect();
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 100), (event.clientX - left) / width);
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.look(this.start + (sideways * this.length) / width, this.length);
    } else return;
    event.preventDefault();
  }

  point(event) {
    const { grip, data } = this;
    if (grip && event.buttons === 1 && (grip.dragged || Math.abs(event.clientX - grip.x) > NEAR_BAR)) {
      grip.dragged = true;
      this.tracks.setPointerCapture(event.pointerId);
      return this.look(grip.start - ((event.clientX - grip.x) * this.length) / this.tracks.clientWidth, this.length);
    }
    const span = this.spanAt(event);
    this.tracks.classList.toggle("js-on-bar", span >= 0);
    if (span < 0) {
      this.tracks.title = "Ctrl + wheel zooms, and dragging pans";
      return;
    }
    const [label, name] = data.nodes[data.nodeOf[span]];
    const times = `${secondsText(data.lengths[span])}, from ${secondsText(data.starts[span])}`;
    this.tracks.title = `${label} ${name}\n${times}${data.critical[span] ? "\non the critical path" : ""}`;
  }

  click(event) {
    const span = this.grip?.dragged ? -1 : this.spanAt(event);
    if (span >= 0) this.send(this.data.nodes[this.data.nodeOf[span]][3]);
  }

  /** The bar nearest to the pointer, or -1. */
  spanAt({ clientX, clientY }) {
    const { starts, lengths, laneOf } = this.data;
    const { left, top, width } = this.plot.getBoundingClientRect();
    const lane = Math.floor((clientY - top) / TRACK.height);
    const time = this.start + ((clientX - left) * this.length) / width;
    let [nearest, least] = [-1, (NEAR_BAR * this.length) / width];
    for (let span = 0; span < starts.length; span++) {
      const distance = Math.max(starts[span] - time, time - starts[span] - lengths[span]);
      if (laneOf[span] === lane && distance < least) [nearest, least] = [span, distance];
    }
    return nearest;
  }

  // Drawing.

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    this.width = this.tracks.clientWidth;
    if (!this.width || !this.data) return;
    this.element.dataset.window = `${this.start} ${this.length}`;
    const [grid, labels] = this.ticks();
    this.axis.replaceChildren(...labels);
    this.plot.replaceChildren(grid, ...this.waits(), ...this.bars(), ...this.arrows());
  }

  /** The pixel of a time, which is kept near the window. */
  across(time) {
    return clamp(((time - this.start) * this.width) / this.length, -this.width, 2 * this.width);
  }

  ticks() {
    const rough = (this.length * 64) / this.width;
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
    const times = [];
    for (let count = Math.ceil(this.start / step); count * step <= this.start + this.length; count++) {
      times.push(count * step);
    }
    const height = this.data.lanes.length * TRACK.height;
    const lines = times.map((time) => `M${Math.round(this.across(time)) + 0.5} 0v${height}`);
    const digits = Math.ceil(Math.log10((this.start + this.length) / step)) + 1;
    const labels = times
      .filter((time) => this.across(time) < this.width - 9 * LETTER_WIDTH)
      .map((time) => svgElement("text", { x: this.across(time) + 2, y: 13 }, secondsText(time, digits)));
    return [svgElement("path", { class: "js-grid", d: lines.join("") }), labels];
  }

  /** A function that gives the outline of a bar, or nothing if an earlier bar of its lane has its pixels. */
  painter(least = LEAST_BAR) {
    const reached = this.data.lanes.map(() => -Infinity);
    return (lane, start, end) => {
      const left = Math.max(-2, this.across(start));
      const right = Math.min(this.width + 2, Math.max(this.across(end), left + least));
      if (right <= reached[lane] + 1) return null;
      reached[lane] = right;
      const top = (lane + 0.5) * TRACK.height - TRACK.bar / 2;
      return { left, right, top, path: `M${left.toFixed(1)} ${top}H${right.toFixed(1)}v${TRACK.bar}H${left.toFixed(1)}z` };
    };
  }

  waits() {
    const { waits, starts, lengths, laneOf } = this.data;
    const paint = this.painter();
    const made = [];
    for (const [lane, start, end, label] of waits) {
      const bar = end >= this.start && start <= this.start + this.length && paint(lane, start, end);
      if (!bar) continue;
      made.push(svgElement("path", { class: "js-wait", d: bar.path }));
      if (bar.right - bar.left < 4 * LETTER_WIDTH) continue;
      const from = Math.max(start, this.start);
      const next = starts.findIndex((time, span) => laneOf[span] === lane && time + lengths[span] > from);
      const right = next < 0 ? bar.right : Math.min(bar.right, this.across(starts[next])); // its thread may do other work
      made.push(...barLabel({ ...bar, right }, label, "js-wait-label"));
    }
    return made;
  }

  bars() {
    const { starts, lengths, laneOf, nodeOf, critical, nodes } = this.data;
    const [paint, underline, outline] = [this.painter(), this.painter(), this.painter(3)];
    const fills = new Map();
    const [path, chosen, labels] = [[], [], []];
    for (let span = 0; span < starts.length; span++) {
      if (!this.sees(span)) continue;
      const [lane, start, end] = [laneOf[span], starts[span], starts[span] + lengths[span]];
      const under = critical[span] && underline(lane, start, end);
      if (under) path.push(`M${under.left.toFixed(1)} ${under.top + TRACK.bar + 2}H${under.right.toFixed(1)}`);
      if (this.selected.length && this.isSelected(span)) chosen.push(outline(lane, start, end)?.path);
      const bar = paint(lane, start, end);
      if (!bar) continue;
      const faded = this.onlyCritical && !critical[span];
      const [label, , hue] = nodes[nodeOf[span]];
      const fill = `--js-hue: ${faded ? "var(--js-rule)" : hue}`;
      fills.set(fill, (fills.get(fill) ?? "") + bar.path);
      labels.push(...barLabel(bar, label, faded ? "js-faded" : null));
    }
    return [
      ...[...fills].map(([style, d]) => svgElement("path", { class: "js-spans", style, d })),
      svgElement("path", { class: "js-critical", d: path.join("") }),
      svgElement("path", { class: "js-chosen-spans", d: chosen.join("") }),
      ...labels,
    ];
  }

  /** Too many arrows would hide the bars, so then only those of the selection and of the critical path show. */
  arrows() {
    const { arrows, starts, lengths, laneOf, critical } = this.data;
    let pairs = [];
    for (let at = 0; at < arrows.length; at += 2) {
      const [from, to] = [arrows[at], arrows[at + 1]];
      const wanted = !this.onlyCritical || (critical[from] && critical[to]);
      if (wanted && (this.sees(from) || this.sees(to))) pairs.push([from, to]);
    }
    if (pairs.length > MOST_ARROWS) {
      const chosen = pairs.filter((pair) => pair.some((span) => this.isSelected(span)));
      pairs = chosen.length && chosen.length <= MOST_ARROWS ? chosen : pairs.filter((pair) => pair.every((span) => critical[span]));
    }
    return (pairs.length > MOST_ARROWS ? [] : pairs).flatMap(([from, to]) => {
      const [x0, x1] = [this.across(starts[from] + lengths[from]), this.across(starts[to])];
      const [y0, y1] = [from, to].map((span) => (laneOf[span] + 0.5) * TRACK.height);
      const way = Math.sign(y1 - y0) || 1; // within one lane, an arrow arcs over the bars
      const tip = y1 - (way * TRACK.bar) / 2;
      const start = y0 === y1 ? tip : y0 + (way * TRACK.bar) / 2;
      const bend = y0 === y1 ? tip - 5 : (start + tip) / 2;
      return [
        svgElement("path", { class: "js-flow", d: `M${x0} ${start}C${x0} ${bend} ${x1} ${bend} ${x1} ${tip}` }),
        svgElement("path", { class: "js-flow-tip", d: `M${x1} ${tip + 4 * way}l-3 ${-5 * way}h6z` }),
      ];
    });
  }
}

function barLabel({ left, right, top }, label, style) {
  const x = Math.max(0, left) + 4;
  const room = Math.floor((right - x) / LETTER_WIDTH);
  if (room < Math.min(4, label.length)) return [];
  const shown = label.length > room ? `${label.slice(0, room - 1)}…` : label;
  return [svgElement("text", { class: style, x, y: top + 13 }, shown)];
}

function secondsText(seconds, digits = 3) {
  const [unit, scale] = seconds < 0.9995e-3 ? ["µs", 1e6] : seconds < 0.9995 ? ["ms", 1e3] : ["s", 1];
  return seconds ? `${Number((seconds * scale).toPrecision(digits))} ${unit}` : "0";
}

function bytesOf(base64) {
  const letters = atob(base64);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}
