// Places a view's cards with dagre.

/**
 * Cards come with a `width` and a `height`, and get the `x` and `y` of their centres. Frames get all four, and edges
 * get `points`. Returns the size of the whole.
 */
export function arrange({ cards, frames, edges, orderings }, direction) {
  const graph = new dagre.graphlib.Graph({ compound: frames.length > 0 });
  // With frames, dagre puts ranks of its own between the cards'.
  const ranksep = direction === "LR" ? 80 : frames.length > 0 ? 34 : 30;
  graph.setGraph({ rankdir: direction, nodesep: 26, edgesep: 14, ranksep });
  const names = new Map([...cards, ...frames].map((node, position) => [node, `n${position}`]));
  for (const [node, name] of names) graph.setNode(name, { width: node.width, height: node.height });
  for (const [node, name] of names) if (node.frame) graph.setParent(name, names.get(node.frame));
  for (const { from, to } of [...orderings, ...edges]) graph.setEdge(names.get(from), names.get(to), {});
  dagre.layout(graph);
  for (const [node, name] of names) {
    const { x, y, width, height } = graph.node(name);
    Object.assign(node, { x, y, width, height });
  }
  for (const edge of edges) edge.points = graph.edge(names.get(edge.from), names.get(edge.to)).points;
  const { width, height } = graph.graph();
  return cards.length > 0 ? { width, height } : { width: 0, height: 0 };
}
