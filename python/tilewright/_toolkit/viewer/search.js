// Finds ops anywhere in a graph, by name, label, tensor, type or Python line.
import { tensorName, titleOf } from "captions.js";
import { html, setChildren } from "dom.js";
import { count, fullType, place } from "format.js";
import { descendants } from "outline.js";

const MOST_RESULTS = 50;

function indexOf(kernel, graph) {
  const items = descendants(kernel.outline(graph)).filter((item) => item.op && !item.hidden);
  return items.map((item) => {
    const { op, inputs, result, target } = item.op;
    const line = kernel.lines[item.op.line];
    const title = titleOf(graph, item);
    const tensors = [...inputs, result, target].filter((tensor) => tensor !== undefined);
    const about = tensors.map((tensor) => `${tensorName(graph, tensor)} ${fullType(graph.tensors[tensor])}`);
    const words = [title, op, ...about, place(line), line?.label, line?.text].join("\n").toLowerCase();
    return { item, line, title, words };
  });
}

export class Search {
  #indexes = new Map();
  #found = [];
  #current = 0;
  #results = html("ul", { class: "results", role: "listbox", hidden: true });
  #input = html("input", { type: "search", placeholder: "Search ops, tensors, lines", "aria-label": "Search the graph", spellcheck: "false" });
  element = html("div", { class: "search" }, this.#input, this.#results);

  /** `where` gives the kernel and the graph in view, and `pick` gets an item. */
  constructor(where, pick) {
    Object.assign(this, { where, pick });
    for (const event of ["input", "focus"]) this.#input.addEventListener(event, () => this.#find());
    this.#input.addEventListener("blur", () => (this.#results.hidden = true));
    this.#input.addEventListener("keydown", (event) => this.#onKey(event));
    this.#results.addEventListener("mousedown", (event) => event.preventDefault()); // Which would blur the input.
  }

  focus() {
    this.#input.select();
    this.#input.focus();
  }

  #find() {
    const { kernel, graph } = this.where();
    if (!this.#indexes.has(graph)) this.#indexes.set(graph, indexOf(kernel, graph));
    const query = this.#input.value.trim().toLowerCase();
    const terms = query.split(/\s+/);
    const matches = query ? this.#indexes.get(graph).filter(({ words }) => terms.every((term) => words.includes(term))) : [];
    const rank = ({ title }) => -terms.filter((term) => title.toLowerCase().includes(term)).length;
    this.#found = matches.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_RESULTS);
    const footer = matches.length === 0 ? "Nothing in this graph matches" : matches.length > MOST_RESULTS && `The first ${MOST_RESULTS} of ${count(matches.length)}`;
    setChildren(this.#results,
      this.#found.map(({ title, line }, position) =>
        html("li", { role: "option", onclick: () => this.#choose(position) },
          html("b", {}, title), html("span", {}, place(line)), html("code", {}, line?.text))),
      footer && html("li", { class: "advice" }, footer));
    this.#results.hidden = !query;
    this.#point(0);
  }

  #point(position) {
    this.#current = Math.max(Math.min(position, this.#found.length - 1), 0);
    this.#found.forEach((_, each) => this.#results.children[each].setAttribute("aria-selected", each === this.#current));
    this.#results.children[this.#current]?.scrollIntoView({ block: "nearest" });
  }

  #choose(position) {
    this.#input.blur();
    this.pick(this.#found[position].item);
  }

  #onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      this.#point(this.#current + step);
    } else if (event.key === "Enter" && this.#found.length > 0) {
      this.#choose(this.#current);
    } else if (event.key === "Escape") {
      this.#input.blur();
    }
  }
}
