// The table of errors by module. inspector/modules.py makes the data.

import { boundsOf } from "./canvas.js";
import { element } from "./dom.js";

/** Its `follow` takes the groups of the picture. A module's rows show while its box there is open. */
export function modulesSection({ rows }, send) {
  const heads = ["module", "local", "accum."].map((name) => element("th", { scope: "col" }, name));
  heads[1].title = "The largest error that one step in the module adds, on the same operands";
  heads[2].title = "Accumulated: all that has gone wrong up to the module's last value";
  const body = element("tbody");
  const made = element(
    "div",
    { class: "js-modules" },
    element("table", { "aria-label": "Errors by module" }, element("thead", {}, element("tr", {}, heads)), body),
  );
  let shown = "";
  let chosen = null;
  made.follow = (groups) => {
    const listed = foldedRows(rows, groups);
    const state = JSON.stringify(listed.map(({ at, isOpen, isCurrent }) => [at, isOpen, isCurrent]));
    if (state === shown) return;
    const focused = body.querySelector(":focus")?.ariaLabel;
    body.replaceChildren(...listed.map((row) => moduleRow(row, send)));
    if (focused) [...body.querySelectorAll("button")].find((each) => each.ariaLabel === focused)?.focus({ preventScroll: true });
    const current = listed.find(({ isCurrent }) => isCurrent)?.at;
    if (current !== chosen) reveal();
    [shown, chosen] = [state, current];
  };
  const reveal = () => {
    centreRow(made, made.querySelector("[aria-current]"));
    const list = made.parentElement?.nextElementSibling;
    centreRow(list, list?.querySelector('[aria-selected="true"]'));
  };
  new ResizeObserver(reveal).observe(made); // it is first filled off the page
  return made;
}

function foldedRows(rows, groups) {
  const drawn = new Map(groups.filter((group) => !group.matches(".header")).map((group) => [Number(group.dataset.id), group]));
  const selected = groups.find((group) => group.matches(".js-selected"));
  const listed = [];
  let closedAt = Infinity; // the depth of the closed row that hides those after it
  for (const [at, row] of rows.entries()) {
    if (row.depth > closedAt) continue;
    const group = drawn.get(row.box?.arguments.id);
    const hasRows = rows[at + 1]?.depth > row.depth;
    const isOpen = hasRows && (!row.box || Boolean(group?.matches(".frame")));
    closedAt = isOpen ? Infinity : row.depth;
    const isTarget = selected && Number(selected.dataset.id) === row.action?.arguments.id;
    const holds = isTarget || (selected && group && row.isOwn && encloses(boundsOf(group), boundsOf(selected)));
    listed.push({ ...row, at, hasRows, isOpen, holds });
  }
  const current = listed.findLast(({ holds }) => holds);
  return listed.map((row) => ({ ...row, isCurrent: row === current }));
}

function encloses(outer, inner) {
  const within = (start, length) => outer[start] <= inner[start] && inner[start] + inner[length] <= outer[start] + outer[length];
  return within("x", "width") && within("y", "height");
}

function moduleRow({ label, path, depth, figures, standsOut, action, box, isOwn, hasRows, isOpen, isCurrent }, send) {
  const toggle = (event) => {
    event.stopPropagation();
    send(box);
  };
  const fold =
    hasRows && box && (isOwn || !isOpen)
      ? element("button", { class: "js-link js-fold", "aria-label": `Fold ${path}`, "aria-expanded": String(isOpen), onclick: toggle }, isOpen ? "▾" : "▸")
      : element("span", { class: "js-fold" });
  const name = element("button", { class: "js-link js-name", "aria-label": path }, label);
  return element(
    "tr",
    { class: standsOut ? "js-stands-out" : null, "aria-current": isCurrent && "true", title: path, onclick: () => action && send(action) },
    element("td", {}, element("div", { style: `padding-left: ${8 * depth}px` }, fold, name)),
    element("td", {}, standsOut ? `✕ ${figures[0]}` : figures[0]),
    element("td", {}, figures[1]),
  );
}

function centreRow(scroller, row) {
  if (!row) return;
  const [inner, outer] = [row.getBoundingClientRect(), scroller.getBoundingClientRect()];
  if (inner.top < outer.top + inner.height || inner.bottom > outer.bottom) {
    scroller.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
  }
}
