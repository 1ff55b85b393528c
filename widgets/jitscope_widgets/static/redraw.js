// Turns one picture into the next. Most boxes and edges only move, which costs far less than making them anew.

import { setAttribute } from "./dom.js";

const GEOMETRY = ["transform", "d", "x", "y", "width", "height"];
const GEOMETRY_PATTERN = new RegExp(` (?:${GEOMETRY.join("|")})="[^"]*"`, "g");
const LOOKS = new WeakMap(); // each group's markup as Python drew it, without its geometry

/** Show the markup `svg` in a sheet, and give the picture's element. */
export function redraw(sheet, svg) {
  const wanted = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
  for (const group of wanted.children) LOOKS.set(group, group.outerHTML.replace(/<[^>]*>/g, (tag) => tag.replace(GEOMETRY_PATTERN, "")));
  for (const badge of wanted.querySelectorAll(".badge")) badge.dataset.note = badge.textContent;
  const picture = sheet.firstElementChild;
  if (!picture) return sheet.appendChild(wanted);

  const spare = new Map([...picture.children].map((group) => [LOOKS.get(group), group]));
  const groups = [...wanted.children].map((group) => {
    const kept = spare.get(LOOKS.get(group));
    spare.delete(LOOKS.get(group));
    if (kept) reshape(kept, group);
    return kept ?? group;
  });
  const staying = new Set(groups);
  for (const group of [...picture.children]) if (!staying.has(group)) group.remove();
  let next = picture.firstElementChild;
  for (const group of groups) {
    if (group === next) next = next.nextElementSibling;
    else picture.insertBefore(group, next);
  }
  for (const name of new Set([...picture.getAttributeNames(), ...wanted.getAttributeNames()])) {
    setAttribute(picture, name, wanted.getAttribute(name));
  }
  return picture;
}

function reshape(target, model) {
  for (const name of GEOMETRY) setAttribute(target, name, model.getAttribute(name));
  for (let at = 0; at < model.childElementCount; at++) reshape(target.children[at], model.children[at]);
}
