// Making elements. Text always goes in as text, so no name can become markup.

const RENEWED_LISTENERS = ["onclick", "onchange", "onkeydown"];

/** An element with attributes (`on…` ones are listeners; null, undefined and false are left out) and children. */
export function element(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

export function svgElement(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function furnish(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (RENEWED_LISTENERS.includes(name)) made[name] = (event) => void value(event); // where `renew` can find it
    else if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else setAttribute(made, name, value);
  }
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export function setAttribute(target, name, value) {
  if (value === null || value === undefined || value === false) target.removeAttribute(name);
  else if (target.getAttribute(name) !== String(value)) target.setAttribute(name, value === true ? "" : value);
}

/** Make an element's children like some new nodes. It keeps what it can, which then needs no new style and little layout.
 * It takes over the RENEWED_LISTENERS, which must not refer to the new nodes. A new node that is not used gets an `heir`. */
export function renew(target, children) {
  const old = [...target.childNodes];
  for (const [at, made] of children.entries()) {
    const kept = old[at];
    if (!kept) target.append(made);
    else if (kept.nodeName !== made.nodeName) kept.replaceWith(made);
    else if (made.nodeType === Node.TEXT_NODE) setText(kept, made.data);
    else {
      for (const name of new Set([...kept.getAttributeNames(), ...made.getAttributeNames()])) setAttribute(kept, name, made.getAttribute(name));
      for (const name of RENEWED_LISTENERS) if (kept[name] || made[name]) kept[name] = made[name];
      if (made.nodeName === "INPUT") kept.value = made.value;
      made.heir = kept;
      renew(kept, [...made.childNodes]);
    }
  }
  for (const each of old.slice(children.length)) each.remove();
}

/** Tell the style sheets what kinds of things an element holds. */
export function setHeld(target, kinds) {
  setAttribute(target, "data-holds", [...new Set(kinds)].filter(Boolean).join(" "));
}

/** Writing the text that an element has already would have the browser lay it out again. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** The elements for a list of spans. A span with an action is a button. */
export function spanElements(spans, send) {
  return spans.map(({ text, style, action }) =>
    action
      ? element("button", { class: `js-link js-${style}`, onclick: () => send(action) }, text)
      : element("span", { class: style ? `js-${style}` : null }, text),
  );
}

export function withArguments(action, more) {
  return { name: action.name, arguments: { ...action.arguments, ...more } };
}

export function named(name, values = {}) {
  return { name, arguments: values };
}

export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
