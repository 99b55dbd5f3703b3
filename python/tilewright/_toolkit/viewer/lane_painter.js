// Paints the lanes. Its cost follows the pixels and not the tasks: those that share a column are drawn as one.
import { clip } from "dom.js";
import { percent } from "format.js";
import { partitionPoint } from "sorted.js";
import { blockVariable, valueOf } from "theme.js";

export const GUTTER = 148;
export const AXIS = 28;
export const RIGHT_MARGIN = 12;
const UNDERLINE = 3;
const FAINTEST = 0.55; // For a column that is nearly all idle.

function hatch(colour) {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const pen = tile.getContext("2d");
  pen.fillStyle = colour;
  for (let step = 0; step < 6; step++) pen.fillRect(step, 5 - step, 1, 1);
  return tile;
}

function tickLabel(time, step, span) {
  const [unit, size] = span >= 3e6 ? ["s", 1e6] : span >= 3e3 ? ["ms", 1e3] : ["µs", 1];
  const digits = Math.min(Math.max(-Math.floor(Math.log10(step / size) + 1e-9), 0), 9);
  return `${(time / size + 0).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })} ${unit}`;
}

export class LanePainter {
  #colours = new Map();

  /**
   * A scene has the canvas's `width` and `height`, the times `from`, `to` and `origin`, `rows` with the lanes' places,
   * `scroll`, `hops`, `selected`, `blockOf(task)`, and whether it `marksIdle` and `marksCritical`.
   */
  constructor(pen, scene) {
    Object.assign(this, scene, { pen });
    this.right = this.width - RIGHT_MARGIN;
    this.perPixel = (this.to - this.from) / (this.right - GUTTER);
    this.font = `11.5px ${valueOf("--sans")}`;
    this.idle = pen.createPattern(hatch(valueOf("--idle")), "repeat");
  }

  paint() {
    const { pen } = this;
    const rows = this.rows.filter((row) => row.top + row.height > this.scroll && row.top < this.scroll + this.height);
    pen.clearRect(0, 0, this.width, this.height);
    Object.assign(pen, { font: this.font, textBaseline: "middle" });
    this.#paintAxis();
    this.#within(0, () => rows.forEach((row) => this.#paintLabel(row)));
    this.#within(GUTTER, () => {
      for (const row of rows) if (row.lane) this.#paintLane(row);
      if (this.marksCritical) this.#paintHops();
      if (this.selected) this.#outline(this.selected);
    });
  }

  #x = (time) => GUTTER + (time - this.from) / this.perPixel;
  #clampedX = (time) => Math.min(Math.max(this.#x(time), GUTTER - 4), this.right + 4);

  #colour(variable) {
    if (!this.#colours.has(variable)) this.#colours.set(variable, valueOf(variable));
    return this.#colours.get(variable);
  }

  #fill(variable, ...rectangle) {
    this.pen.fillStyle = this.#colour(variable);
    this.pen.fillRect(...rectangle);
  }

  #write(variable, text, x, y, align = "left") {
    Object.assign(this.pen, { fillStyle: this.#colour(variable), textAlign: align });
    this.pen.fillText(text, x, y);
  }

  #within(left, paint) {
    const { pen } = this;
    pen.save();
    pen.beginPath();
    pen.rect(left, AXIS, (left === 0 ? this.width : this.right) - left, this.height);
    pen.clip();
    pen.translate(0, AXIS - this.scroll);
    paint();
    pen.restore();
  }

  #paintAxis() {
    const rough = 110 * this.perPixel;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough * 0.8);
    const span = Math.max(Math.abs(this.from - this.origin), Math.abs(this.to - this.origin));
    for (let tick = Math.ceil((this.from - this.origin) / step); this.origin + tick * step <= this.to; tick++) {
      const x = Math.round(this.#x(this.origin + tick * step));
      this.#fill("--grid", x, AXIS - 18, 1, this.height);
      this.#write("--muted", tickLabel(tick * step, step, span), x + 5, AXIS - 12);
    }
    this.#write("--muted", "busy", GUTTER - 10, AXIS - 12, "right");
    this.#fill("--border", 0, AXIS - 1, this.width, 1);
  }

  #paintLabel({ lane, name, top, height }) {
    const middle = top + height / 2;
    if (!lane) {
      this.#fill("--sunken", 0, top, this.width, height);
      this.#write("--text", clip(name, this.font, GUTTER), 12, middle);
      return;
    }
    this.#write("--text", clip(lane.name, this.font, GUTTER - 62), 16, middle);
    const share = lane.busyShare(this.from, this.to);
    if (!lane.holdsLaunches && Number.isFinite(share)) this.#write("--muted", percent(share), GUTTER - 10, middle, "right");
  }

  #barOf({ top, height }) {
    return { y: top + 3, height: height - 6 - UNDERLINE };
  }

  #paintLane(row) {
    const { lane } = row;
    const { tasks } = lane;
    const { y, height } = this.#barOf(row);
    if (this.marksIdle && !lane.holdsLaunches) this.#paintIdle(lane.process.launches, y, height);
    for (let position = lane.firstEndingAfter(this.from); tasks[position]?.start < this.to; ) {
      const task = tasks[position];
      const [left, right] = [this.#clampedX(task.start), this.#clampedX(task.end)];
      const colour = task.isLaunch ? "--launch" : blockVariable(this.blockOf(task));
      let next = position + 1;
      if (right - left >= 1) {
        this.#paintTask(task, colour, left, right, y, height);
      } else {
        const columnStart = this.from + (Math.floor(left) - GUTTER) * this.perPixel;
        const columnEnd = columnStart + this.perPixel;
        next = Math.max(lane.firstEndingAfter(columnEnd), next);
        const filled = (lane.busyUntil(columnEnd) - lane.busyUntil(columnStart)) / this.perPixel;
        this.pen.globalAlpha = FAINTEST + (1 - FAINTEST) * Math.min(filled, 1);
        this.#fill(colour, Math.floor(left), y, 1, height);
        this.pen.globalAlpha = 1;
      }
      if (this.marksCritical && lane.criticalBefore[next] > lane.criticalBefore[position]) {
        this.#fill("--critical", Math.floor(left), y + height + 1, Math.max(Math.ceil(right) - Math.floor(left), 1), UNDERLINE);
      }
      position = next;
    }
  }

  #paintTask(task, colour, left, right, y, height) {
    const width = right - left;
    this.#fill(colour, left, y, width > 4 ? width - 1 : width, height);
    if (width < 44) return;
    const label = task.name.length * 7 < width ? task.name : clip(task.name, this.font, width - 10);
    this.#write(task.isLaunch ? "--text" : "--on-block", label, Math.max(left, GUTTER) + 5, y + height / 2 + 0.5);
  }

  /** Tasks are then painted over it. */
  #paintIdle(launches, y, height) {
    this.pen.fillStyle = this.idle;
    for (let position = launches.firstEndingAfter(this.from); launches.tasks[position]?.start < this.to; ) {
      const { start, end } = launches.tasks[position];
      this.pen.fillRect(this.#clampedX(start), y, this.#clampedX(end) - this.#clampedX(start), height);
      position = Math.max(launches.firstEndingAfter(start + this.perPixel), position + 1);
    }
  }

  /** Where hops crowd together they would hide the tasks, and are left out. */
  #paintHops() {
    const { pen, hops } = this;
    const spacing = 24 * this.perPixel;
    const firstAfter = (time) => partitionPoint(hops, (hop) => hop.to.start < time);
    const underline = ({ lane }) => lane.row.top + lane.row.height - UNDERLINE - 0.5;
    pen.beginPath();
    for (let position = firstAfter(this.from); hops[position]?.from.end < this.to; ) {
      const { to } = hops[position];
      const next = Math.max(firstAfter(to.start + spacing), position + 1);
      for (const hop of next - position > 4 ? [] : hops.slice(position, next)) {
        pen.moveTo(this.#clampedX(hop.from.end), underline(hop.from));
        pen.lineTo(this.#clampedX(hop.to.start), underline(hop.to));
      }
      position = next;
    }
    Object.assign(pen, { strokeStyle: this.#colour("--critical"), lineWidth: 1.25 });
    pen.stroke();
  }

  #outline(task) {
    const { y, height } = this.#barOf(task.lane.row);
    const left = this.#clampedX(task.start);
    Object.assign(this.pen, { strokeStyle: this.#colour("--text"), lineWidth: 2 });
    this.pen.strokeRect(left - 1, y - 1, Math.max(this.#clampedX(task.end) - left, 1) + 1, height + 2);
  }
}
