// How each card, frame and edge of a graph looks.
import { subtitleOf, tensorName, titleOf } from "captions.js";
import { clip, svg, textWidth } from "dom.js";
import { briefType, percent, place, plural } from "format.js";
import { blockColour, valueOf } from "theme.js";

const WIDEST = 290;
const PADDING = 12;
const BADGE = 34;
const TAG = 42;

const fonts = () => ({ title: `600 13px ${valueOf("--sans")}`, subtitle: `11px ${valueOf("--mono")}` });

function lookOf(kernel, graph, { item, tensor, integer, isRepeat }) {
  if (integer !== undefined) return { kind: "tensor parameter", title: integer, subtitle: "integer" };
  if (!item) {
    const isParameter = graph.parameters.some((parameter) => parameter.tensor === tensor);
    const kind = `tensor${isParameter ? " parameter" : ""}${isRepeat ? " repeat" : ""}`;
    return { kind, title: tensorName(graph, tensor), subtitle: briefType(graph.tensors[tensor]) };
  }
  if (item.type === "root") {
    const subtitle = `${kernel.target} · ${plural(kernel.blocks.length, "block")}`;
    return { kind: "call", title: kernel.name, subtitle, badge: "fx", colour: "var(--accent)" };
  }
  const look = { kind: item.type, title: titleOf(graph, item), subtitle: subtitleOf(kernel, graph, item) };
  if (item.type === "op") return item.op.op === "constant" ? { ...look, kind: "op constant", subtitle: "" } : look;
  const isBlock = item.type === "block";
  const share = kernel.shareOf(graph, item);
  return { ...look, share, badge: isBlock ? "fx" : "⋯", colour: blockColour(isBlock ? item.op.block : -1) };
}

/** Gives each card its look and its size, and each frame its title. */
export function dress(kernel, graph, { cards, frames }) {
  const font = fonts();
  for (const card of cards) {
    const look = (card.look = lookOf(kernel, graph, card));
    look.indent = PADDING + (look.badge ? BADGE : 0);
    const tag = look.share === undefined ? 0 : TAG;
    const room = WIDEST - look.indent - PADDING;
    look.shownTitle = clip(look.title, font.title, room - tag);
    look.shownSubtitle = clip(look.subtitle, font.subtitle, room);
    const text = Math.max(textWidth(look.shownTitle, font.title) + tag, textWidth(look.shownSubtitle, font.subtitle));
    card.width = Math.ceil(look.indent + text + PADDING);
    card.height = look.badge ? 54 : look.subtitle ? 44 : 26;
  }
  for (const frame of frames) {
    frame.title = [titleOf(graph, frame.item), place(kernel.lines[frame.item.op.line])].filter(Boolean).join(" · ");
  }
}

const corner = ({ x, y, width, height }) => `translate(${x - width / 2} ${y - height / 2})`;

export function drawCard(card) {
  const { width, height, look } = card;
  const middle = height / 2;
  return svg("g", { class: `card ${look.kind}`, transform: corner(card), tabindex: 0, role: "button", "aria-label": look.title },
    svg("title", {}, `${look.title}\n${look.subtitle}`),
    svg("rect", { class: "body", width, height, rx: card.item ? 7 : 14 }),
    look.badge && [
      svg("rect", { x: 10, y: middle - 13, width: 26, height: 26, rx: 6, fill: look.colour }),
      svg("text", { class: "badge", x: 23, y: middle + 4.5 }, look.badge),
    ],
    svg("text", { class: "title", x: look.indent, y: middle + (look.subtitle ? -3 : 4.5) }, look.shownTitle),
    svg("text", { class: "subtitle", x: look.indent, y: middle + 13 }, look.shownSubtitle),
    look.share !== undefined && svg("text", { class: "share", x: width - PADDING, y: middle - 3 }, percent(look.share)));
}

export function drawFrame(frame) {
  const { width, height, item } = frame;
  const kind = `frame${item.op.parallel ? " parallel" : ""}`;
  return svg("g", { class: kind, transform: corner(frame), tabindex: 0, role: "button", "aria-label": frame.title },
    svg("rect", { class: "body", width, height, rx: 10 }));
}

/** Apart from its frame, so as to lie over the edges. */
export const drawFrameTitle = (frame) =>
  svg("text", { class: "frame-title", transform: corner(frame), x: 10, y: 12.5 },
    clip(frame.title, `600 10.5px ${valueOf("--sans")}`, frame.width - 20));

/** A spline that rounds off the layout's corners. */
export function drawEdge({ points, isCarried }) {
  let path = `M${points[0].x} ${points[0].y}`;
  for (let next = 2; next < points.length; next++) {
    const [bend, after] = [points[next - 1], points[next]];
    const end = next === points.length - 1 ? after : { x: (bend.x + after.x) / 2, y: (bend.y + after.y) / 2 };
    path += `Q${bend.x} ${bend.y} ${end.x} ${end.y}`;
  }
  return svg("path", { class: isCarried ? "edge carried" : "edge", d: path, "marker-end": "url(#arrow)" });
}
