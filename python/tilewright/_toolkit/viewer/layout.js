// Draws a view in layers (Sugiyama, Tagawa and Toda, 1981): ranks the cards, orders each rank by barycentres, and routes
// the edges between them. A long edge runs down one straight segment, and a frame is a box around its own members.
//
// A box spans the ranks from `first` to `last`, and is `width` wide about `x`. A frame's box has `members`, and any other
// has the boxes that it is joined to, `above` and `below`.

const CARD_GAP = 26;
const EDGE_GAP = 14;
const RANK_GAP = { TB: 32, LR: 80 };
const FRAME_PADDING = 14;
const FRAME_TITLE = 24;
const SWEEPS = 8;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, step) => first + step);
const leavesOf = (box) => (box.members ? box.members.flatMap(leavesOf) : [box]);

/** By the longest path, after which a card that gives more than it takes sinks to its first reader. */
function rankCards(cards, links) {
  const linksWhere = (end, card) => links.filter((link) => link[end] === card);
  const ranks = new Map();
  const rankOf = (card) => {
    if (!ranks.has(card)) ranks.set(card, Math.max(0, ...linksWhere("to", card).map(({ from }) => rankOf(from) + 1)));
    return ranks.get(card);
  };
  cards.forEach(rankOf);
  for (const card of [...ranks.keys()].reverse()) {
    const out = linksWhere("from", card);
    if (out.length > linksWhere("to", card).length) ranks.set(card, Math.min(...out.map(({ to }) => ranks.get(to))) - 1);
  }
  return ranks;
}

class Drawing {
  root = { members: [] };
  boxes = new Map(); // Of each card and frame.
  routes = new Map(); // For each link, the boxes from its source to its target.

  constructor({ cards, frames, edges, orderings }, sizeOf) {
    const links = [...orderings, ...edges];
    const ranks = rankCards(cards, links);
    for (const frame of frames) this.boxes.set(frame, { members: [] });
    for (const card of cards) this.boxes.set(card, this.#addLeaf(card.frame, ranks.get(card), ranks.get(card), sizeOf(card)));
    // An inner frame is listed before its outer one.
    for (const frame of [...frames, undefined]) {
      const box = this.#boxOf(frame);
      box.first = Math.min(...box.members.map((member) => member.first));
      box.last = Math.max(...box.members.map((member) => member.last));
      if (frame) this.#boxOf(frame.frame).members.push(box);
    }
    for (const link of links) this.routes.set(link, this.#route(link));
    this.leaves = leavesOf(this.root);
  }

  #boxOf = (frame) => this.boxes.get(frame) ?? this.root;

  #addLeaf(frame, first, last, size) {
    const box = { first, last, ...size, x: 0, above: [], below: [] };
    this.#boxOf(frame).members.push(box);
    return box;
  }

  /** It stays in its source's frames while they last, and enters its target's as they begin. */
  #route({ from, to }) {
    const [source, target] = [this.boxes.get(from), this.boxes.get(to)];
    const around = (frame) => (frame ? [frame, ...around(frame.frame)] : []);
    const frames = [...around(from.frame).filter((frame) => !around(to.frame).includes(frame)), ...around(to.frame)];
    const route = [source];
    let previous = null;
    for (const rank of range(source.last + 1, target.first - 1)) {
      const frame = frames.find((each) => this.#boxOf(each).first <= rank && rank <= this.#boxOf(each).last);
      if (frame === previous) route.at(-1).last = rank;
      else route.push(this.#addLeaf(frame, rank, rank, { width: 0, height: 0 }));
      previous = frame;
    }
    route.push(target);
    for (let step = 1; step < route.length; step++) {
      route[step - 1].below.push(route[step]);
      route[step].above.push(route[step - 1]);
    }
    return route;
  }
}

/** Where the boxes lie if each in turn is pushed clear of those before it, towards `side`, which is 1 or -1. */
function pushed(boxes, side) {
  const outermost = [];
  return new Map(boxes.map((box) => {
    const ranks = range(box.first, box.last);
    const gapTo = (other) => (box.width > 0 && other.width > 0 ? CARD_GAP : EDGE_GAP) + (box.width + other.width) / 2;
    const at = Math.max(side * box.x, ...ranks.flatMap((rank) => outermost[rank] ?? []).map((other) => other.at + gapTo(other)));
    for (const rank of ranks) outermost[rank] = { at, width: box.width };
    return [box, side * at];
  }));
}

function shift(box, distance) {
  box.x += distance;
  for (const member of box.members ?? []) shift(member, distance);
}

/** Parts a frame's members, and fits it around them. Both ways of pushing leave no overlap, so neither does their mean. */
function separate(frame) {
  const { members } = frame;
  for (const member of members) if (member.members) separate(member);
  members.sort((a, b) => a.x - b.x);
  const [right, left] = [pushed(members, 1), pushed([...members].reverse(), -1)];
  for (const member of members) shift(member, (right.get(member) + left.get(member)) / 2 - member.x);
  const low = Math.min(...members.map(({ x, width }) => x - width / 2));
  const high = Math.max(...members.map(({ x, width }) => x + width / 2));
  Object.assign(frame, { x: (low + high) / 2, width: high - low + 2 * FRAME_PADDING });
}

/** Sweeps down and up, moving each box to the mean of its neighbours, and keeps the sweep whose edges are shortest. */
function placeAcross({ root, leaves }) {
  let best = { length: Infinity };
  separate(root);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const [end, behind, ahead] = sweep % 2 === 0 ? ["last", "below", "above"] : ["first", "above", "below"];
    const ranks = range(root.first, root.last);
    for (const rank of end === "last" ? ranks.reverse() : ranks) {
      for (const box of leaves.filter((leaf) => leaf[end] === rank)) {
        const neighbours = box[behind].length > 0 ? box[behind] : box[ahead];
        if (neighbours.length > 0) box.x = sum(neighbours.map(({ x }) => x)) / neighbours.length;
      }
      separate(root);
    }
    const length = sum(leaves.flatMap((box) => box.below.map(({ x }) => Math.abs(x - box.x))));
    if (length < best.length) best = { length, places: leaves.map(({ x }) => x) };
  }
  leaves.forEach((box, position) => (box.x = best.places[position]));
  separate(root);
  shift(root, root.width / 2 - root.x);
}

/** The room that nested frames take beyond a box's first or last rank. */
function margin(box, end) {
  if (!box.members) return 0;
  const inner = box.members.filter((member) => member[end] === box[end]).map((member) => margin(member, end));
  return (end === "first" ? FRAME_TITLE : FRAME_PADDING) + Math.max(...inner);
}

/** Gives each box its `top` and `bottom`, which for a card are those of its rank. Returns the height of the whole. */
function placeAlong({ root, leaves, boxes }, gap) {
  const all = [...new Set([...leaves, ...boxes.values()])];
  const ranks = [];
  let y = -gap;
  for (const rank of range(root.first, root.last)) {
    const [starting, ending] = ["first", "last"].map((end) => all.filter((box) => box[end] === rank));
    const top = y + gap + Math.max(0, ...starting.map((box) => margin(box, "first")));
    ranks[rank] = { top, bottom: top + Math.max(0, ...starting.map((box) => box.height ?? 0)) };
    y = ranks[rank].bottom + Math.max(0, ...ending.map((box) => margin(box, "last")));
  }
  for (const box of all) {
    box.top = ranks[box.first].top - margin(box, "first");
    box.bottom = ranks[box.last].bottom + margin(box, "last");
  }
  return y;
}

/** The corners of an edge. It meets a card squarely, on the side of where it is heading. */
function cornersOf(route, gap) {
  const end = (card, next, side) => {
    const reach = Math.max(card.width / 2 - EDGE_GAP, 0);
    const x = card.x + Math.min(Math.max((next.x - card.x) / 3, -reach), reach);
    const middle = (card.top + card.bottom) / 2;
    return [{ x, y: middle + (side * card.height) / 2 }, { x, y: (side > 0 ? card.bottom : card.top) + side * gap * 0.45 }];
  };
  const segments = route.slice(1, -1).flatMap(({ x, top, bottom }) =>
    [top - gap * 0.45, top, bottom, bottom + gap * 0.45].map((y) => ({ x, y })));
  return [...end(route[0], route[1], 1), ...segments, ...end(route.at(-1), route.at(-2), -1).reverse()];
}

/**
 * Cards come with a `width` and a `height`, and get the `x` and `y` of their centres. Frames get all four, and edges
 * get `points`. The direction is "TB", from top to bottom, or "LR". Returns the size of the whole.
 */
export function arrange(flow, direction) {
  if (flow.cards.length === 0) return { width: 0, height: 0 };
  const point = ({ x, y }) => (direction === "TB" ? { x, y } : { x: y, y: x });
  const size = ({ width, height }) => (direction === "TB" ? { width, height } : { width: height, height: width });
  const drawing = new Drawing(flow, size);
  placeAcross(drawing);
  const height = placeAlong(drawing, RANK_GAP[direction]);
  for (const [node, box] of drawing.boxes) {
    Object.assign(node, point({ x: box.x, y: (box.top + box.bottom) / 2 }));
    if (box.members) Object.assign(node, size({ width: box.width, height: box.bottom - box.top }));
  }
  for (const edge of flow.edges) edge.points = cornersOf(drawing.routes.get(edge), RANK_GAP[direction]).map(point);
  return size({ width: drawing.root.width, height });
}
