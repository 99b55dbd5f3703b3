// The swimlane's canvas: the stretch of time in view, and what is under the pointer.
import { html } from "dom.js";
import { onDrag, pointIn, wheelFactor } from "gestures.js";
import { AXIS, GUTTER, LanePainter, RIGHT_MARGIN } from "lane_painter.js";
import { partitionPoint } from "sorted.js";

const HEADING = 22;
const SHORTEST_SPAN = 0.02;
const REACH = 3; // Pixels within which a thin task counts as pointed at.

function rowsOf({ processes, lanes }) {
  const height = lanes.length <= 8 ? 44 : lanes.length <= 20 ? 30 : 24;
  const rows = processes.flatMap((process) => [
    ...(processes.length > 1 ? [{ name: process.name, height: HEADING }] : []),
    ...[...process.lanes.values()].map((lane) => (lane.row = { lane, height: lane.holdsLaunches ? 30 : height })),
  ]);
  rows.reduce((top, row) => (row.top = top) + row.height, 4);
  return rows;
}

export class Lanes {
  marksIdle = true;
  marksCritical = true;
  selected = null;
  origin = 0;
  #canvas = html("canvas", { role: "img", "aria-label": "Swimlane" });
  #isPending = false;

  /** `hover` gets the event and `{task}`, `{gap, lane}` or null. `select` and `open` get a task or null. */
  constructor(timeline, { blockOf, hover, select, open }) {
    Object.assign(this, { timeline, blockOf, rows: rowsOf(timeline), from: 0, to: 1 });
    const last = this.rows.at(-1);
    const canvas = this.#canvas;
    // The canvas stays put while the tall element behind it scrolls.
    this.element = html("div", { class: "lanes", onscroll: () => this.repaint() },
      html("div", { style: `height: ${AXIS + last.top + last.height + 6}px` }, canvas));
    onDrag(canvas, (dx, dy) => {
      this.element.scrollTop -= dy;
      this.panBy(-dx);
    });
    canvas.addEventListener("pointermove", (event) => hover(event, event.buttons === 0 ? this.#at(event) : null));
    canvas.addEventListener("pointerleave", (event) => hover(event, null));
    canvas.addEventListener("click", (event) => select(this.#at(event)?.task ?? null));
    canvas.addEventListener("dblclick", (event) => open(this.#at(event)?.task ?? null));
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    new ResizeObserver(() => this.repaint()).observe(this.element);
    addEventListener("themechange", () => this.repaint());
  }

  get #perPixel() {
    return (this.to - this.from) / (this.element.clientWidth - GUTTER - RIGHT_MARGIN);
  }

  #timeAt(x) {
    return this.from + (x - GUTTER) * this.#perPixel;
  }

  /** The axis counts from `start`. */
  frame({ start, end }) {
    const margin = Math.max(end - start, SHORTEST_SPAN) * 0.01;
    this.origin = start;
    this.#view(start - margin, end + margin);
  }

  panBy(pixels) {
    this.#view(this.from + pixels * this.#perPixel, this.to + pixels * this.#perPixel);
  }

  zoomBy(factor, about = (this.from + this.to) / 2) {
    const span = this.to - this.from;
    const longest = Math.max(1.1 * (this.timeline.end - this.timeline.start), SHORTEST_SPAN);
    const ratio = Math.min(Math.max(span / factor, SHORTEST_SPAN), longest) / span;
    this.#view(about - (about - this.from) * ratio, about + (this.to - about) * ratio);
  }

  /** Scrolls and pans no further than it must. */
  reveal(task) {
    const { top, height } = task.lane.row;
    const { scrollTop, clientHeight } = this.element;
    if (top < scrollTop || top + height > scrollTop + clientHeight - AXIS) this.element.scrollTop = top - clientHeight / 3;
    const half = (this.to - this.from) / 2;
    if (task.end < this.from || task.start > this.to) this.#view(task.start - half, task.start + half);
  }

  /** Half of the view at most may lie outside the run. */
  #view(from, to) {
    const middle = (from + to) / 2;
    const shift = Math.min(Math.max(middle, this.timeline.start), this.timeline.end) - middle;
    [this.from, this.to] = [from + shift, to + shift];
    this.repaint();
  }

  #onWheel(event) {
    const { x } = pointIn(this.#canvas, event);
    if (x < GUTTER) return; // Over the names, the wheel scrolls.
    event.preventDefault();
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.panBy(event.deltaX || event.deltaY);
    else this.zoomBy(wheelFactor(event), this.#timeAt(x));
  }

  #at(event) {
    const { x, y } = pointIn(this.#canvas, event);
    const offset = y - AXIS + this.element.scrollTop;
    const lane = this.rows[partitionPoint(this.rows, (row) => row.top + row.height <= offset)]?.lane;
    if (!lane || x < GUTTER || y < AXIS) return null;
    const time = this.#timeAt(x);
    const position = lane.firstEndingAfter(time);
    const distance = (task) => (task ? Math.max(task.start - time, time - task.end, 0) : Infinity);
    const [task] = [lane.tasks[position], lane.tasks[position - 1]].sort((a, b) => distance(a) - distance(b));
    if (distance(task) <= REACH * this.#perPixel) return { task };
    const gap = this.timeline.gapAt(lane, time);
    return gap && { gap, lane };
  }

  repaint() {
    if (this.#isPending) return;
    this.#isPending = true;
    requestAnimationFrame(() => {
      this.#isPending = false;
      this.#paint();
    });
  }

  #paint() {
    const { clientWidth: width, clientHeight: height, scrollTop: scroll } = this.element;
    if (width <= GUTTER + RIGHT_MARGIN) return;
    const canvas = Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const { from, to, origin, rows, selected, blockOf, marksIdle, marksCritical } = this;
    const scene = { from, to, origin, rows, selected, blockOf, marksIdle, marksCritical, width, height, scroll };
    new LanePainter(pen, { ...scene, hops: this.timeline.hops }).paint();
  }
}
