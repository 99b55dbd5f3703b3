// The cards, frames and edges of one view. A card stands for an `item`, or for a `tensor` at one point in the program.
import { opsIn } from "outline.js";

/** A long edge pushes aside every rank that it crosses, so a source this far back is repeated, not joined. */
const LONGEST_EDGE = 20;
/** A group may read from any number of others. Its panel lists them all. */
const MOST_EDGES_INTO_GROUP = 6;

/** More cards than this that take nothing from the others are placed one below another, to keep the view narrow. */
const MOST_SIDE_BY_SIDE = 3;

/** The tensors that an item takes from outside, those that it defines, and those of others that it writes. */
export function footprintOf(item) {
  const footprint = { reads: new Set(), defines: new Set(), writes: new Set() };
  for (const op of opsIn(item)) {
    for (const input of op.inputs) if (!footprint.defines.has(input)) footprint.reads.add(input);
    if (op.result !== undefined) footprint.defines.add(op.result);
    for (const argument of op.arguments ?? []) footprint.defines.add(argument);
    if (op !== item.op) for (const result of op.results ?? []) footprint.defines.add(result);
    for (const written of op.yields ?? [op.target]) {
      if (written !== undefined && !footprint.defines.has(written)) footprint.writes.add(written);
    }
  }
  return footprint;
}

class Flow {
  cards = [];
  frames = [];
  edges = [];
  orderings = []; // Edges that place cards, and are not drawn.
  #latest = null;
  #loose = 0;
  #sources = new Map(); // For each tensor, the card that has its contents.
  #repeats = new Map();

  constructor(graph) {
    this.parameters = new Set(graph.parameters.map((parameter) => parameter.tensor));
  }

  add(card) {
    card.position = this.cards.push(card) - 1;
    return card;
  }

  visit(items, frame) {
    for (const item of items) {
      if (item.unframed && !item.opens) {
        this.visit(item.children, frame);
      } else if (item.children && !item.opens) {
        const inner = { item, frame };
        const before = this.cards.length;
        item.op.arguments?.forEach((argument, position) => this.#carry(item.op.inputs[position], argument, inner));
        this.visit(item.children, inner);
        if (this.cards.length > before) this.frames.push(inner);
      } else if (!item.hidden) {
        this.#addItem(item, frame);
      }
    }
  }

  #addItem(item, frame) {
    const { reads, defines, writes } = footprintOf(item);
    let inputs = [...reads];
    if (item.type === "group") {
      const bySource = new Map(inputs.map((tensor) => [this.#sources.get(tensor) ?? tensor, tensor]));
      const recency = (tensor) => this.#sources.get(tensor)?.position ?? -1;
      inputs = [...bySource.values()].sort((a, b) => recency(b) - recency(a)).slice(0, MOST_EDGES_INTO_GROUP);
    }
    const sources = new Set(inputs.map((tensor) => this.#read(tensor, frame)));
    const card = this.add({ item, frame });
    for (const from of sources) this.edges.push({ from, to: card });
    if (item.opens && [...sources].every((source) => !source.item && !source.isWritten)) {
      if (++this.#loose > MOST_SIDE_BY_SIDE) this.orderings.push({ from: this.#latest, to: card });
    }
    this.#latest = card;
    for (const tensor of defines) this.#sources.set(tensor, card);
    for (const tensor of writes) {
      if (item.type === "group" && !this.parameters.has(tensor)) this.#sources.set(tensor, card);
      else this.#write(tensor, card);
    }
  }

  #carry(initial, argument, frame) {
    const from = this.#read(initial, frame.frame);
    this.#sources.set(argument, this.add({ tensor: argument, frame }));
    this.edges.push({ from, to: this.#sources.get(argument), isCarried: true });
  }

  #isNear = (card) => card !== undefined && this.cards.length - card.position <= LONGEST_EDGE;

  #read(tensor, frame) {
    if (!this.#sources.has(tensor)) this.#sources.set(tensor, this.add({ tensor }));
    const source = this.#sources.get(tensor);
    source.isRead = true;
    if (this.#isNear(source)) return source;
    if (!this.#isNear(this.#repeats.get(source))) this.#repeats.set(source, this.add({ tensor, frame, isRepeat: true }));
    return this.#repeats.get(source);
  }

  /** Writers share a card until something reads it. A write may be of a part, so the older contents flow on. */
  #write(tensor, writer) {
    const older = this.#sources.get(tensor);
    const isShared = older?.isWritten && !older.isRead && older.frame === writer.frame && this.#isNear(older);
    const card = isShared ? older : this.add({ tensor, frame: writer.frame, isWritten: true });
    if (!isShared && older?.isWritten && !older.isRead && this.#isNear(older)) {
      this.edges.push({ from: older, to: card, isCarried: true });
    }
    this.edges.push({ from: writer, to: card });
    this.#sources.set(tensor, card);
  }
}

export function flowIn(graph, scope) {
  const flow = new Flow(graph);
  flow.visit(scope.children);
  return flow;
}

/** The kernel as one call, between its arguments and what it writes. */
export function flowOfCall(graph, root) {
  const flow = new Flow(graph);
  const call = flow.add({ item: root });
  const { reads } = footprintOf(root);
  for (const { kind, name, tensor, written } of graph.parameters) {
    if (kind === "integer") flow.edges.push({ from: flow.add({ integer: name }), to: call });
    else if (kind === "tensor" && (reads.has(tensor) || !written)) flow.edges.push({ from: flow.add({ tensor }), to: call });
    if (written || kind === "result") flow.edges.push({ from: call, to: flow.add({ tensor, isWritten: true }) });
  }
  return flow;
}
