// What the panel says about a part of a graph.
import { tensorName, titleOf } from "captions.js";
import { footprintOf } from "dataflow.js";
import { html } from "dom.js";
import { count, duration, fullType, giga, percent, place } from "format.js";
import { codeSection, pythonSection } from "listing.js";
import { descendants, opsIn } from "outline.js";
import { advice, hint, notesSection } from "panel.js";
import { blockColour } from "theme.js";
import { facts } from "widgets.js";

const MOST_LISTED = 200;
const ATTRIBUTE_NAMES = { block: "Domain", for: "Iterations", if: "Condition", constant: "Value", exp: "Input at most" };

function list(texts) {
  const rest = texts.length > MOST_LISTED && html("div", {}, `and ${count(texts.length - MOST_LISTED)} more`);
  return texts.length > 0 && html("div", { class: "values" }, texts.slice(0, MOST_LISTED).map((text) => html("div", {}, text)), rest);
}

const tensors = (graph, numbers) =>
  list([...numbers].map((tensor) => `${tensorName(graph, tensor)}: ${fullType(graph.tensors[tensor])}`));

function timingFacts(timing, calls) {
  if (!timing?.runs) return [];
  return [
    ["Time", `${percent(timing.share)} of the kernel's, at ${duration((timing.seconds * 1e6) / timing.runs)} a run`],
    ["Runs", `${count(Math.round(timing.runs / calls))} a call`],
    ["GFLOP/s", timing.flops > 0 && timing.seconds > 0 && `${giga(timing.flops / timing.seconds)} on each worker`],
  ];
}

/** The checks and integers directly inside a container, which have no cards. */
function scalarSteps(graph, item) {
  const steps = (item.children ?? []).filter((child) => child.hidden && child.op.op !== "declare");
  return list(steps.map(({ op }) => [op.op, ...op.inputs.map((input) => tensorName(graph, input)), op.attributes].join(" ")));
}

function surroundings(graph, item) {
  const titles = [];
  for (let outer = item.parent; outer; outer = outer.parent) if (outer.op) titles.unshift(titleOf(graph, outer));
  return titles.join(" › ");
}

export function describeItem(panel, kernel, graph, item, action) {
  const isRoot = item.type === "root";
  const lines = kernel.linesOf(item);
  const { reads, writes } = footprintOf(item);
  panel.show(
    {
      title: isRoot ? kernel.name : titleOf(graph, item),
      colour: item.type === "block" && blockColour(item.op.block),
      labels: opsIn(item).map((op) => kernel.lines[op.line]?.label),
      action,
    },
    isRoot && hint(kernel.totals?.hint),
    facts([
      ["Target", isRoot && kernel.target],
      ["After pass", isRoot && graph.after],
      ["Line", place(kernel.lines[item.op?.line])],
      [ATTRIBUTE_NAMES[item.op?.op] ?? "Attributes", item.op?.attributes && list([item.op.attributes])],
      ["Inside", item.type === "block" && surroundings(graph, item)],
      ["Reads", tensors(graph, reads)],
      ["Result", item.op?.result !== undefined && tensors(graph, [item.op.result])],
      ["Writes", tensors(graph, writes)],
      ["Scalar steps", scalarSteps(graph, item)],
      ...timingFacts(kernel.timing(graph, item), kernel.totals?.calls),
    ]),
    pythonSection(lines, kernel.excerpts),
    codeSection(kernel.codeText, isRoot ? null : kernel.codeOf(graph, item)),
    graph === kernel.lastGraph && notesSection(kernel.notesOn(lines)));
}

export function describeTensor(panel, kernel, graph, tensor) {
  const { dtype, shape, symbol } = graph.tensors[tensor];
  const parameter = graph.parameters.find((each) => each.tensor === tensor);
  const leaves = descendants(kernel.outline(graph)).filter((item) => item.type === "op");
  const declaration = leaves.find(({ op }) => op.result === tensor && op.op === "declare")?.op;
  const linesOf = (items) => items.flatMap((item) => kernel.linesOf(item));
  const writing = linesOf(leaves.filter(({ op }) => op.target === tensor || (op.result === tensor && op !== declaration)));
  const reading = linesOf(leaves.filter(({ op }) => op.inputs.includes(tensor)));
  const places = (lines) => list([...new Set(lines.map(place))]);
  const role = parameter ? { result: "result" }[parameter.kind] ?? "argument" : declaration ? "temporary" : "value";
  panel.show(
    { title: tensorName(graph, tensor) },
    facts([
      ["Role", [role, declaration?.attributes].filter(Boolean).join(", ")],
      ["Dtype", dtype],
      ["Shape", list([`[${shape.join(", ")}]`])],
      ["Symbol", list([symbol])],
      ["Written at", places(writing)],
      ["Read at", places(reading)],
    ]),
    pythonSection(writing.length > 0 ? writing : reading, kernel.excerpts));
}

export function describeInteger(panel, name) {
  panel.show({ title: name }, advice("An integer that each launch supplies."));
}
