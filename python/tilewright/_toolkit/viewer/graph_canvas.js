// The drawing of one view, which can be panned and zoomed.
import { drawCard, drawEdge, drawFrame, drawFrameTitle } from "cards.js";
import { setChildren, svg } from "dom.js";
import { onDrag, pointIn, wheelFactor } from "gestures.js";

const MARGIN = 20;
const TOP = 54; // Clear of the controls.
const SMALLEST = 0.03;
const READABLE = 0.5;
const LARGEST = 3;

export class GraphCanvas {
  camera = { x: 0, y: 0, scale: 1 };
  #scene = svg("g", { class: "scene" });
  #flow = { cards: [], frames: [], edges: [] };
  #size = { width: 0, height: 0 };

  /** Both get a card or a frame. `select` gets null for the background. */
  constructor({ select, open }) {
    const arrow = svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
      svg("path", { d: "M0 .5 8 4 0 7.5z" }));
    const element = (this.element = svg("svg", { class: "graph-canvas" }, svg("defs", {}, arrow), this.#scene));
    const nodeAt = (event) => this.#nodes.find((node) => node.element.contains(event.target)) ?? null;
    onDrag(element, (dx, dy) => this.moveTo({ ...this.camera, x: this.camera.x + dx, y: this.camera.y + dy }));
    element.addEventListener("click", (event) => select(nodeAt(event)));
    element.addEventListener("dblclick", (event) => open(nodeAt(event)));
    element.addEventListener("keydown", (event) => {
      if (event.key === " " || event.key === "Enter") select(nodeAt(event));
      if (event.key === "Enter") open(nodeAt(event));
    });
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(wheelFactor(event), pointIn(element, event));
    }, { passive: false });
  }

  get #nodes() {
    return [...this.#flow.cards, ...this.#flow.frames];
  }

  nodeOf(item) {
    return this.#nodes.find((node) => node.item === item) ?? null;
  }

  draw(flow, size) {
    [this.#flow, this.#size] = [flow, size];
    // An inner frame is listed before its outer one, and must be drawn over it.
    setChildren(this.#scene,
      [...flow.frames].reverse().map((frame) => (frame.element = drawFrame(frame))),
      flow.edges.map((edge) => (edge.element = drawEdge(edge))),
      flow.frames.map(drawFrameTitle),
      flow.cards.map((card) => (card.element = drawCard(card))));
    this.fit(READABLE);
  }

  highlight(chosen) {
    for (const node of this.#nodes) {
      node.element.classList.toggle("selected", node === chosen);
      node.element.classList.toggle("related", chosen?.tensor !== undefined && node.tensor === chosen.tensor);
    }
    for (const edge of this.#flow.edges) edge.element.classList.toggle("selected", edge.from === chosen || edge.to === chosen);
  }

  moveTo(camera) {
    this.camera = camera;
    this.#scene.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.scale})`);
  }

  /** A graph that is too large at the least scale is shown from its start. */
  fit(least = SMALLEST) {
    const { width, height } = this.element.getBoundingClientRect();
    const across = (width - 2 * MARGIN) / this.#size.width;
    const exact = Math.min(across, (height - TOP - MARGIN) / this.#size.height);
    const scale = exact >= least ? Math.min(exact, 1.15) : Math.max(Math.min(across, 0.85), least);
    const inSight = this.#flow.cards.filter((card) => card.y * scale < height).map((card) => card.x);
    const middle = scale > across ? (Math.min(...inSight) + Math.max(...inSight)) / 2 : this.#size.width / 2;
    this.moveTo({ scale, x: width / 2 - middle * scale, y: TOP + Math.max((height - TOP - MARGIN - this.#size.height * scale) / 2, 0) });
  }

  /** Centres a card, unless it is in sight already. */
  reveal(node) {
    const { width, height } = this.element.getBoundingClientRect();
    const { x, y, scale } = this.camera;
    const fits = (centre, size, room) => centre - size / 2 >= 0 && centre + size / 2 <= room;
    if (fits(x + node.x * scale, node.width * scale, width) && fits(y + node.y * scale, node.height * scale, height)) return;
    this.moveTo({ scale, x: width / 2 - node.x * scale, y: height / 2 - node.y * scale });
  }

  zoomBy(factor, about = { x: this.element.clientWidth / 2, y: this.element.clientHeight / 2 }) {
    const { x, y, scale } = this.camera;
    const ratio = Math.min(Math.max(scale * factor, SMALLEST), LARGEST) / scale;
    this.moveTo({ scale: scale * ratio, x: about.x - (about.x - x) * ratio, y: about.y - (about.y - y) * ratio });
  }
}
