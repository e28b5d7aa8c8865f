// Builds elements. Strings always become text, never markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];

export const h = (tag, ...parts) => build(document.createElement(tag), parts);
export const svg = (tag, ...parts) => build(document.createElementNS(SVG, tag), parts);

/** Replace an element's children. Lists are flattened; null and false are left out. */
export const fill = (element, ...children) => element.replaceChildren(...nodes(children));

/** As `fill`, but it keeps the nodes that it can, so live updates spare focus and clicks. */
export const patch = (element, ...children) => patchChildren(element, nodes(children));

function build(element, parts) {
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(parts));
  return element;
}

const present = (value) => value !== null && value !== undefined && value !== false;

function nodes(children) {
  const asNode = (child) => (child instanceof Node ? child : document.createTextNode(child));
  return children.flat(Infinity).filter(present).map(asNode);
}

function patchChildren(parent, wanted) {
  const existing = [...parent.childNodes];
  wanted.forEach((node, index) => {
    if (index < existing.length) patchNode(existing[index], node);
    else parent.append(node);
  });
  existing.slice(wanted.length).forEach((node) => node.remove());
}

function patchNode(old, wanted) {
  // A node with another key stands for another thing, and must not inherit a click under way.
  if (old.nodeName !== wanted.nodeName || old.dataset?.key !== wanted.dataset?.key) {
    old.replaceWith(wanted);
  } else if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== wanted.data) old.data = wanted.data;
  } else {
    patchAttributes(old, wanted);
    patchChildren(old, [...wanted.childNodes]);
  }
}

function patchAttributes(old, wanted) {
  for (const name of old.getAttributeNames()) {
    if (name === "open") continue; // what the user has unfolded stays so
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = wanted[name];
}
