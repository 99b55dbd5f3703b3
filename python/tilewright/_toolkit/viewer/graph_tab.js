// The graph tab: where the reader is, and the ways in and back.
import { titleOf } from "captions.js";
import { dress } from "cards.js";
import { flowIn, flowOfCall } from "dataflow.js";
import { html, setChildren } from "dom.js";
import { capitalised } from "format.js";
import { GraphCanvas } from "graph_canvas.js";
import { describeInteger, describeItem, describeTensor } from "graph_details.js";
import { STAGES } from "kernel.js";
import { arrange } from "layout.js";
import { scopeOf } from "outline.js";
import { Panel } from "panel.js";
import { Search } from "search.js";
import { chooser, iconButton, zoomButtons } from "widgets.js";

export class GraphTab {
  /** A kernel, one of its graphs, and the item that is open. With no `scope`, the view is of the call. */
  #place = null;
  #selected = null;
  #trail = []; // Functions that each undo one step.
  #panel = new Panel();
  #canvas = new GraphCanvas({ select: (node) => this.#select(node), open: (node) => this.#open(node?.item) });
  #search = new Search(() => this.#place, (item) => this.#goTo({ ...this.#place, scope: scopeOf(item) }, item));
  #back = iconButton("back", "Back", () => this.#goBack());
  #crumbs = html("nav", { class: "crumbs", "aria-label": "Path" });
  #tip = html("p", { class: "tip" }, "Double-click a card with a badge to open it. Drag to pan, scroll to zoom.");
  #choices = html("div", { class: "choices" });

  constructor(kernels) {
    this.kernels = kernels;
    const canvas = this.#canvas;
    this.element = html("div", { class: "split" },
      html("div", { class: "work" },
        html("div", { class: "toolbar" }, this.#back, this.#crumbs, this.#search.element),
        html("div", { class: "stage" },
          canvas.element,
          this.#choices,
          this.#tip,
          zoomButtons((factor) => canvas.zoomBy(factor), () => canvas.fit()))),
      this.#panel.element);
  }

  /** Only now does the canvas have a size. */
  onShown() {
    if (!this.#place) this.#show(this.#callOf(this.kernels[0]));
  }

  onKey(event) {
    if (event.key === "Backspace" || event.key === "Escape") this.#goBack();
    else if (event.key === "/") this.#search.focus();
    else if (event.key === "f") this.#canvas.fit();
    else return false;
    return true;
  }

  /** From another tab, which `comeBack` returns to. With no block, it shows the kernel's last graph. */
  visit(kernel, block, comeBack) {
    const graph = kernel.lastGraph;
    this.#goTo({ kernel, graph, scope: block ?? kernel.outline(graph) }, null, comeBack);
  }

  #callOf(kernel) {
    return { kernel, graph: kernel.lastGraph, scope: null };
  }

  #goTo(place, item = null, comeBack = () => {}) {
    const [from, selected, camera] = [this.#place, this.#selected, this.#canvas.camera];
    this.#trail.push(() => {
      this.#show(from, selected);
      this.#canvas.moveTo(camera);
      comeBack();
    });
    this.#show(place, item);
  }

  #goBack() {
    this.#trail.pop()?.();
  }

  #open(item) {
    if (item?.opens) this.#goTo({ ...this.#place, scope: item });
  }

  #show(place, item = null) {
    const { kernel, graph, scope } = (this.#place = place);
    const flow = scope ? flowIn(graph, scope) : flowOfCall(graph, kernel.outline(graph));
    dress(kernel, graph, flow);
    this.#canvas.draw(flow, arrange(flow, scope ? "TB" : "LR"));
    const node = item && this.#canvas.nodeOf(item);
    if (node) this.#canvas.reveal(node);
    this.#select(node);
    this.#back.disabled = this.#trail.length === 0;
    this.#tip.hidden = scope !== null;
    this.#showCrumbs();
    this.#showChoices();
  }

  #select(node) {
    const { kernel, graph, scope } = this.#place;
    this.#selected = node?.item ?? null;
    this.#canvas.highlight(node);
    if (node?.integer !== undefined) return describeInteger(this.#panel, node.integer);
    if (node && !node.item) return describeTensor(this.#panel, kernel, graph, node.tensor);
    const item = node?.item ?? scope ?? kernel.outline(graph);
    const action = item.opens && item !== scope && { label: "Open", run: () => this.#open(item) };
    describeItem(this.#panel, kernel, graph, item, action);
  }

  #showCrumbs() {
    const { kernel, graph, scope } = this.#place;
    const path = [scope];
    while (path[0]) path.unshift(scopeOf(path[0]));
    setChildren(this.#crumbs, path.map((step, depth) =>
      html("button", { disabled: step === scope, onclick: () => this.#goTo({ kernel, graph, scope: step }, path[depth + 1]) },
        step ? titleOf(graph, step) : kernel.name)));
  }

  #showChoices() {
    const { kernel, graph } = this.#place;
    const openGraph = (chosen) => this.#goTo({ kernel, graph: chosen, scope: kernel.outline(chosen) });
    const ends = STAGES.flatMap((stage) => kernel.graphs.findLast((each) => each.stage === stage) ?? []);
    const labelOf = (each) => {
      const namesakes = this.kernels.filter((other) => other.name === each.name);
      return namesakes.length > 1 ? `${each.name} (${namesakes.indexOf(each) + 1})` : each.name;
    };
    setChildren(this.#choices,
      this.kernels.length > 1 &&
        chooser("Kernel", this.kernels.map(labelOf), this.kernels.indexOf(kernel), (chosen) => this.#goTo(this.#callOf(this.kernels[chosen]))),
      html("div", { class: "joined", role: "group", "aria-label": "Stage" }, ends.map((each) =>
        html("button", { "aria-pressed": String(each.stage === graph.stage), onclick: () => openGraph(each) }, capitalised(each.stage)))),
      kernel.graphs.length > ends.length &&
        chooser("Pass", kernel.graphs.map((each) => `after ${each.after}`), kernel.graphs.indexOf(graph), (chosen) => openGraph(kernel.graphs[chosen])));
  }
}
