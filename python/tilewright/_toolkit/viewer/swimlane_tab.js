// The swimlane tab: which launch is in view, and the way from a task to its block.
import { measuredBreakdown, simulatedBreakdown } from "breakdown.js";
import { html, setChildren } from "dom.js";
import { count } from "format.js";
import { Lanes } from "lanes.js";
import { Panel } from "panel.js";
import { describeLaunch, describeTask, tooltipOf } from "task_details.js";
import { hideTooltip, showTooltip } from "tooltip.js";
import { chooser, iconButton, zoomButtons } from "widgets.js";

export class SwimlaneTab {
  #panel = new Panel();
  #steps = html("div", { class: "steps" });
  #breakdown = html("div", { class: "breakdown" });
  #blocksOfLines = new Map();
  #launch = null;
  #wasShown = false;
  #lanes;

  /** `visit(kernel, block)` shows a block in the graph tab. */
  constructor(timeline, kernels, visit) {
    Object.assign(this, { timeline, kernels, visit });
    const lanes = (this.#lanes = new Lanes(timeline, {
      blockOf: (task) => this.#numberOf(task),
      hover: (event, found) => (found ? showTooltip(event, tooltipOf(timeline, found)) : hideTooltip()),
      select: (task) => this.#select(task),
      open: (task) => this.#open(task),
    }));
    const toggle = (label, kind, flag) => {
      const onchange = (event) => Object.assign(lanes, { [flag]: event.target.checked }).repaint();
      return html("label", { class: "toggle" }, html("input", { type: "checkbox", checked: true, onchange }), html("i", { class: kind }), label);
    };
    this.element = html("div", { class: "split" },
      html("div", { class: "work" },
        html("div", { class: "toolbar" },
          this.#steps,
          toggle("Idle", "idle", "marksIdle"),
          toggle("Critical path", "critical", "marksCritical"),
          zoomButtons((factor) => lanes.zoomBy(factor), () => lanes.frame(this.#launch))),
        lanes.element,
        this.#breakdown),
      this.#panel.element);
    const [slowest] = [...timeline.summary.kernels].sort((a, b) => b.seconds - a.seconds);
    this.showLatestOf(slowest);
  }

  /** Of many cores, the one that finishes last is the one to see. */
  onShown() {
    const last = this.#launch.lastTask;
    if (last && !this.#wasShown) this.#lanes.reveal(last);
    this.#wasShown = true;
  }

  showLatestOf(totals) {
    const { launches } = this.timeline;
    this.#show(launches.findLast((launch) => launch.totals === totals) ?? launches.at(-1));
  }

  onKey({ key }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) this.#selectNeighbour(step);
    else if (key === "Enter" && document.activeElement === document.body) this.#open(this.#lanes.selected);
    else if (key === "+" || key === "-") this.#lanes.zoomBy(key === "+" ? 1.5 : 1 / 1.5);
    else if (key === "f") this.#lanes.frame(this.#launch);
    else return false;
    return true;
  }

  #selectNeighbour(step) {
    const { selected } = this.#lanes;
    const task = selected ? selected.lane.tasks[selected.lane.tasks.indexOf(selected) + step] : this.#launch.tasks[0];
    if (!task) return;
    this.#lanes.reveal(task);
    this.#select(task);
  }

  #kernelOf(launch) {
    const id = launch.totals?.id ?? this.timeline.summary.kernel_id;
    return this.kernels.find((kernel) => kernel.id === id);
  }

  /** The simulator's tasks are instructions, which know only their line. */
  #blockOf(task) {
    if (!this.timeline.isSimulated) return this.#kernelOf(task.launch)?.blocks[task.args.block];
    const line = this.timeline.lineOf(task);
    if (!this.#blocksOfLines.has(line)) this.#blocksOfLines.set(line, line && this.#kernelOf(task.launch)?.blockAt(line));
    return this.#blocksOfLines.get(line);
  }

  #numberOf(task) {
    const { block, origin, line } = task.args;
    return (this.timeline.isSimulated ? (this.#blockOf(task)?.op.block ?? origin ?? line) : block) ?? -1;
  }

  #show(launch) {
    this.#lanes.frame(launch);
    this.#focus(launch);
    this.#select(null);
  }

  #focus(launch) {
    if (launch === this.#launch) return;
    this.#launch = launch;
    const { launches, summary, isSimulated } = this.timeline;
    const kernel = this.#kernelOf(launch);
    const open = kernel && ((number) => this.visit(kernel, kernel.blocks[number]));
    setChildren(this.#breakdown, isSimulated ? simulatedBreakdown(summary) : launch.totals && measuredBreakdown(launch.totals, summary, open));

    const position = launches.indexOf(launch);
    const step = (icon, label, to) => Object.assign(iconButton(icon, label, () => this.#show(to)), { disabled: !to });
    const ran = summary.kernels.filter((totals) => totals.calls > 0);
    setChildren(this.#steps,
      ran.length > 1
        ? chooser("Kernel", ran.map((totals) => totals.name), ran.indexOf(launch.totals), (chosen) => this.showLatestOf(ran[chosen]))
        : html("b", {}, launch.name),
      launches.length > 1 && [
        html("div", { class: "joined" }, step("back", "Earlier launch", launches[position - 1]), step("forward", "Later launch", launches[position + 1])),
        html("span", {}, `Launch ${count(position + 1)} of ${count(launches.length)}`),
        html("button", { onclick: () => this.#lanes.frame(this.timeline) }, "Whole run"),
      ]);
  }

  #select(task) {
    Object.assign(this.#lanes, { selected: task }).repaint();
    if (task) this.#focus(task.launch);
    const kernel = this.#kernelOf(this.#launch);
    if (!task || task.isLaunch) return describeLaunch(this.#panel, this.timeline, this.#launch, kernel && (() => this.visit(kernel)));
    const about = { kernel, block: this.#blockOf(task), number: this.#numberOf(task), open: () => this.#open(task) };
    describeTask(this.#panel, this.timeline, task, about);
  }

  #open(task) {
    hideTooltip();
    if (task?.isLaunch) this.#show(task);
    else if (task && this.#blockOf(task)) this.visit(this.#kernelOf(task.launch), this.#blockOf(task));
  }
}
