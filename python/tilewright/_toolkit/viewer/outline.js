// A graph's ops as a tree of items. No level has more than can be laid out at once and read: past that, loops are
// folded, and then runs of neighbours are grouped.
//
// An item has a `type` (root, block, loop, branch, group or op), the `op` that it stands for if any, a `parent`, and
// `children` unless it is an op. One that `opens` is a card with a view of its own. Other containers are frames around
// their children, unless they are `unframed`.

const MOST_CARDS = 120;
const GROUP_CARDS = 60;
const CARDS_A_BLOCK = 3; // With the tensors around it.
/** Frames push their neighbours aside, so only small views have them. */
const MOST_FRAMES = 3;
const MOST_CARDS_WITH_FRAMES = 36;
const UNDRAWN = new Set(["declare", "let", "check", "read_scalar", "valid_shape", "condition"]);

const weigh = (items) => items.reduce((total, item) => total + weightOf(item), 0);

function weightOf(item) {
  if (item.opens) return item.type === "group" ? 1 : CARDS_A_BLOCK;
  return item.children ? weigh(item.children) : Number(!item.hidden);
}

/** The containers whose children are drawn in the same view as these items. */
const inlined = (items) => items.flatMap((item) => (item.children && !item.opens ? [item, ...inlined(item.children)] : []));

function foldOutermost(item) {
  if (item.opens || !item.children || weightOf(item) === 0) return;
  if (item.unframed) item.children.forEach(foldOutermost);
  else item.opens = true;
}

function limitFrames(items) {
  const isCrowded = () => {
    const frames = inlined(items).filter((item) => !item.unframed && weightOf(item) > 0).length;
    return frames > MOST_FRAMES || (frames > 0 && weigh(items) > MOST_CARDS_WITH_FRAMES);
  };
  if (!isCrowded()) return;
  // The compiler's own loops go first, and the user's only if that is not enough.
  for (const item of inlined(items)) if (item.op.kind === "tiles" || item.op.kind === "phase") item.unframed = true;
  if (isCrowded()) items.forEach(foldOutermost);
}

function fit(items) {
  limitFrames(items);
  if (weigh(items) <= MOST_CARDS) return items;
  for (const item of items) if (weightOf(item) > GROUP_CARDS) item.opens = true;
  if (weigh(items) <= MOST_CARDS) return items;
  const groups = [];
  let room = 0;
  for (const item of items) {
    const weight = weightOf(item);
    if (groups.length === 0 || weight > room) {
      groups.push({ type: "group", opens: true, children: [] });
      room = GROUP_CARDS;
    }
    groups.at(-1).children.push(item);
    room -= weight;
  }
  return fit(groups);
}

const itemsOfRegion = (ops) => fit(ops.flatMap(itemsOfOp));

function itemsOfOp(op) {
  if (!op.regions) return [{ type: "op", op, hidden: UNDRAWN.has(op.op) }];
  for (const region of op.results ? op.regions : []) region.at(-1).yields = op.results;
  if (op.op === "block") return [{ type: "block", op, opens: true, children: itemsOfRegion(op.regions.flat()) }];
  if (op.op === "for") {
    // A phase is a loop with a branch for each task, which says nothing to a reader.
    const body = op.regions.flat().flatMap((inner) => (op.kind === "phase" && inner.op === "if" ? inner.regions[0] : inner));
    return [{ type: "loop", op, children: itemsOfRegion(body) }];
  }
  return op.regions
    .map((region, side) => ({ type: "branch", op, isElse: side > 0, children: itemsOfRegion(region) }))
    .filter((branch) => branch.children.length > 0);
}

/** The item and all that is inside it, in program order. */
export function descendants(item, found = []) {
  found.push(item);
  for (const child of item.children ?? []) descendants(child, found);
  return found;
}

export const opsIn = (item) => descendants(item).flatMap((inner) => inner.op ?? []);

export function outlineOf(graph) {
  const root = { type: "root", opens: true, children: itemsOfRegion(graph.ops) };
  for (const item of descendants(root)) for (const child of item.children ?? []) child.parent = item;
  return root;
}

/** The item whose view shows this one. */
export function scopeOf(item) {
  let scope = item.parent;
  while (scope && !scope.opens) scope = scope.parent;
  return scope ?? null;
}
