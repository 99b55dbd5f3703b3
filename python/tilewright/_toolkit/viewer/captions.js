// What each item and tensor of a graph is called.
import { briefSizes, briefType, capitalised, count, place, plural } from "format.js";
import { opsIn } from "outline.js";

const PLUMBING = new Set(["block", "load", "store", "constant", "copy", "index_value"]);

export function tensorName(graph, tensor) {
  const results = graph.parameters.filter((parameter) => parameter.kind === "result");
  const result = results.findIndex((parameter) => parameter.tensor === tensor);
  if (result >= 0) return results.length > 1 ? `result ${result}` : "result";
  return graph.tensors[tensor].name || graph.tensors[tensor].symbol;
}

/** A reduction is better known by how it combines. */
function opName(op) {
  const combiner = /^(reduce|scan)/.test(op.op) && op.attributes?.match(/\b(Sum|Prod|Max|Min)\b/);
  return combiner ? `${op.op.replace("_into", "")} ${combiner[1].toLowerCase()}` : op.op.replace("_into", "");
}

function loopTitle({ kind, parallel, trips }) {
  if (kind === "phase") return "Side by side";
  const noun = kind === "tiles" ? "tiles" : "loop";
  return capitalised(parallel ? `parallel ${noun}` : noun) + (typeof trips === "number" ? ` × ${count(trips)}` : "");
}

export function titleOf(graph, item) {
  const { op } = item;
  switch (item.type) {
    case "root": return `${capitalised(graph.stage)} graph`;
    case "block": return `Block ${op.block} · ${op.kind}`;
    case "loop": return loopTitle(op);
    case "branch": return item.isElse ? "Else" : "If";
    case "group": {
      const ops = opsIn(item);
      const blocks = ops.filter((op) => op.op === "block");
      if (blocks.length > 0) return `Blocks ${blocks[0].block}–${blocks.at(-1).block}`;
      return `Operations ${count(ops[0].id)}–${count(ops.at(-1).id)}`;
    }
    default: return op.op === "constant" ? (op.attributes ?? op.op) : opName(op);
  }
}

export function subtitleOf(kernel, graph, item) {
  if (item.type === "op") {
    const { result, line } = item.op;
    return [result !== undefined && briefType(graph.tensors[result]), place(kernel.lines[line])].filter(Boolean).join(" · ");
  }
  const ops = opsIn(item);
  if (item.type !== "block") {
    const blocks = ops.filter((op) => op.op === "block").length;
    const size = blocks > 0 ? plural(blocks, "block") : plural(ops.length, "op");
    return [size, place(kernel.linesOf(item)[0])].filter(Boolean).join(" · ");
  }
  const work = new Set(ops.filter((op) => !PLUMBING.has(op.op)).map(opName));
  return `${briefSizes(item.op.extents ?? [])} ${[...work].join(", ") || "copy"}`;
}
