// One kernel of program.json, with the look-ups between its graphs, its Python lines and its code.
import { descendants, opsIn, outlineOf } from "outline.js";

export const STAGES = ["recorded", "tensor", "tile", "block", "execute"];

const keyOf = (line) => `${line?.number}:${line?.file}`;

export class Kernel {
  #outlines = new Map();

  /** `totals` are the profiler's, if it ran. */
  constructor(description, totals) {
    Object.assign(this, { code: null, excerpts: [] }, description, { totals });
    this.lastGraph = this.graphs.at(-1);
    this.codeText = this.code?.text.replace(/\n$/, "").split("\n") ?? [];
  }

  outline(graph) {
    if (!this.#outlines.has(graph)) this.#outlines.set(graph, outlineOf(graph));
    return this.#outlines.get(graph);
  }

  /** Of the last graph, by their numbers. */
  get blocks() {
    this.blockItems ??= descendants(this.outline(this.lastGraph)).filter((item) => item.type === "block");
    return this.blockItems;
  }

  /** The block that a line of Python ends or, failing that, is part of. */
  blockAt(line) {
    const matches = (op) => keyOf(this.lines[op.line]) === keyOf(line);
    return this.blocks.find((item) => matches(item.op)) ?? this.blocks.find((item) => opsIn(item).some(matches));
  }

  /** The profiler's figures for a block of this graph. */
  timing(graph, item) {
    const timing = graph === this.lastGraph && item.type === "block" && this.totals?.blocks[item.op.block];
    return timing ? { ...timing, share: shareOfBlock(this.totals, timing) } : null;
  }

  /** Of the kernel's time, in the blocks that an item holds. */
  shareOf(graph, item) {
    if (graph !== this.lastGraph || !this.totals?.calls) return undefined;
    return descendants(item).reduce((share, inner) => share + (this.timing(graph, inner)?.share ?? 0), 0);
  }

  linesOf(item) {
    const lines = opsIn(item).flatMap((op) => this.lines[op.line] ?? []);
    return [...new Map(lines.map((line) => [keyOf(line), line])).values()];
  }

  notesOn(lines) {
    const keys = new Set(lines.map(keyOf));
    return this.notes.map((note) => ({ ...note, line: this.lines[note.line] })).filter((note) => keys.has(keyOf(note.line)));
  }

  /** Positions in the generated code. The last graph's ops own theirs; others are traced through their lines. */
  codeOf(graph, item) {
    if (!this.code) return [];
    const positions = (values, wanted) => values.flatMap((value, position) => (wanted(value) ? [position] : []));
    const ops = opsIn(item);
    if (graph === this.lastGraph && this.code.ops.length > 0) {
      const ids = new Set(ops.map((op) => op.id));
      const own = positions(this.code.ops, (id) => ids.has(id));
      return own.length > 0 || !item.parent ? own : this.codeOf(graph, item.parent);
    }
    const keys = new Set(this.linesOf(item).map(keyOf));
    const isOfItem = this.lines.map((line) => keys.has(keyOf(line)));
    const ofLines = positions(this.code.lines, (line) => isOfItem[line]);
    if (item.type !== "op") return ofLines;
    const namesakes = opsIn(this.outline(this.lastGraph)).filter((op) => op.op.replace(/_into$/, "") === item.op.op);
    const ids = new Set(namesakes.map((op) => op.id));
    const ofNamesakes = ofLines.filter((position) => ids.has(this.code.ops[position]));
    return ofNamesakes.length > 0 ? ofNamesakes : ofLines;
  }
}

const blockSeconds = new WeakMap();

export function shareOfBlock(totals, block) {
  if (!blockSeconds.has(totals)) blockSeconds.set(totals, totals.blocks.reduce((sum, each) => sum + each.seconds, 0));
  return block.seconds / (blockSeconds.get(totals) || 1);
}
