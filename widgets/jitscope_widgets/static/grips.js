// The bars between the canvas and its panels. Dragging one resizes its panel, and a click folds it away or back.

import { clamp, element } from "./dom.js";

const LEAST_CANVAS = 380;
const LEAST_PANEL = 200;
const KEY_STEPS = { ArrowLeft: -20, ArrowRight: 20, ArrowUp: -20, ArrowDown: 20 };

/** Where the panels would leave the canvas too little room, they stand below it. */
export function arrange(body) {
  const panels = body.querySelectorAll(":scope > :is(.js-left, .js-right):not([hidden])").length;
  const room = LEAST_CANVAS + LEAST_PANEL * (body.matches(".js-split") ? 2 : panels);
  const hasMiddle = body.querySelector(":scope > :is(.js-canvas, .js-center):not([hidden])");
  if (body.clientWidth) body.classList.toggle("js-stacked", Boolean(panels && hasMiddle) && body.clientWidth < room);
}

export function grip(side, panel) {
  const made = element("div", {
    class: `js-grip js-grip-${side}`,
    role: "separator",
    tabindex: 0,
    "aria-label": `Resize the ${side === "left" ? "list" : "inspector"}`,
    title: "Drag to resize, or click to fold",
  });
  const isBelow = () => made.parentElement.matches(".js-stacked");
  const size = () => (isBelow() ? panel.offsetHeight : panel.offsetWidth);
  const resize = (from, by) => {
    const body = made.parentElement;
    const [name, most] = isBelow() ? ["below", body.clientHeight] : [side, body.clientWidth];
    body.classList.remove(`js-without-${side}`);
    body.style.setProperty(`--js-${name}`, `${clamp(side === "left" ? from + by : from - by, 60, most - 120)}px`);
  };
  const fold = () => made.parentElement.classList.toggle(`js-without-${side}`);
  made.onpointerdown = (down) => {
    const from = size();
    let dragged = false;
    made.setPointerCapture(down.pointerId);
    made.onpointermove = ({ clientX, clientY }) => {
      const by = isBelow() ? clientY - down.clientY : clientX - down.clientX;
      dragged ||= Math.abs(by) > 3;
      if (dragged) resize(from, by);
    };
    made.onpointerup = () => {
      made.onpointermove = null;
      if (!dragged) fold();
    };
  };
  made.onkeydown = (event) => {
    if (event.key in KEY_STEPS) resize(size(), KEY_STEPS[event.key]);
    else if (event.key === "Enter" && !event.shiftKey) fold();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  return made;
}
