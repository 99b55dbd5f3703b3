// Makes elements. Children that are strings become text nodes, which is what keeps users' names from being markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  setChildren(node, children);
  return node;
}

/** Lists are flattened, and whatever is false, null or undefined is left out. */
export function setChildren(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== undefined && child !== null && child !== false && child !== "") node.append(child);
  }
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const ruler = document.createElement("canvas").getContext("2d");

export function textWidth(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

/** As much of the text as fits, with an ellipsis if that is not all. */
export function clip(text, font, width) {
  if (textWidth(text, font) <= width) return text;
  let letters = [...text.slice(0, 120)];
  while (letters.length > 0 && textWidth(`${letters.join("")}…`, font) > width) letters = letters.slice(0, -1);
  return letters.length > 0 ? `${letters.join("")}…` : "";
}
