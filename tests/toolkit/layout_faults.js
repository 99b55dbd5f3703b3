// Lays out a random graph with nested frames, and lists what is wrong with the drawing.
async (seed) => {
  const { arrange } = await import("layout.js");
  const random = (count) => (seed = (seed * 48271) % 2147483647) % count;
  const outer = {}, frames = [{ frame: outer }, outer, {}];
  const cards = Array.from({ length: 40 }, (_, at) =>
    ({ width: 30 + random(200), height: 26 + random(30), frame: at % 5 > 0 ? frames[(at >> 3) - 1] : undefined }));
  const edges = cards.flatMap((to, at) => cards.slice(Math.max(at - 9, 0), at).filter(() => random(6) === 0).map((from) => ({ from, to })));
  const whole = arrange({ cards, frames, edges, orderings: [] }, "TB");
  const slack = (a, b, sign) => [["x", "width"], ["y", "height"]].map(([at, size]) => (a[size] + sign * b[size]) / 2 - Math.abs(a[at] - b[at]));
  const overlap = (a, b) => Math.min(...slack(a, b, 1)) > 0;
  const holds = (a, b) => Math.min(...slack(a, b, -1)) > -1e-6;
  const owns = (frame, node) => node.frame !== undefined && (node.frame === frame || owns(frame, node.frame));
  const nodes = [...cards, ...frames], faults = [];
  for (const a of nodes) {
    if (!holds({ ...whole, x: whole.width / 2, y: whole.height / 2 }, a)) faults.push("out of bounds");
    for (const b of nodes) {
      if (owns(a, b) ? !holds(a, b) : a !== b && !owns(b, a) && overlap(a, b)) faults.push("misplaced");
    }
  }
  for (const { from, to, points } of edges) {
    if (from.y >= to.y) faults.push("an edge goes up");
    for (let step = 2; step < points.length - 1; step++) {
      const [p, q] = [points[step - 1], points[step]];
      const box = { x: (p.x + q.x) / 2, y: (p.y + q.y) / 2, width: Math.abs(p.x - q.x), height: Math.abs(p.y - q.y) };
      if (cards.some((card) => overlap(card, box))) faults.push("an edge crosses a card");
    }
  }
  return faults;
}
