// Reads the page's data, and puts the tabs together.
import { html, setChildren, svg } from "dom.js";
import { GraphTab } from "graph_tab.js";
import { Kernel } from "kernel.js";
import { RooflineTab } from "roofline_tab.js";
import { SwimlaneTab } from "swimlane_tab.js";
import { followSystemTheme, toggleTheme } from "theme.js";
import { Timeline } from "timeline.js";
import { hideTooltip } from "tooltip.js";
import { emptyState, iconButton } from "widgets.js";

const TO_PROFILE = "Run the script under tilewright profile, or give its kernels the debug option runtime_debug_mode=1.";

const absent = (title, advice) => ({ element: emptyState(title, advice) });

const logo = () =>
  svg("svg", { class: "logo", viewBox: "0 0 16 16", "aria-hidden": "true" },
    [[0, 0], [9, 0], [0, 9], [9, 9]].map(([x, y]) => svg("rect", { x, y, width: 7, height: 7, rx: 1.5 })));

class Toolkit {
  #tabs = new Map(); // Each is made when it is first shown.
  #buttons = new Map();
  #main = html("main");
  #current = null;

  constructor({ title, program, swimlane }) {
    const totalsOf = (id) => swimlane?.otherData.kernels?.find((totals) => totals.id === id);
    const seconds = (kernel) => kernel.totals?.seconds ?? (kernel.id === swimlane?.otherData.kernel_id ? Infinity : 0);
    this.swimlane = swimlane;
    this.kernels = (program?.kernels ?? []).map((each) => new Kernel(each, totalsOf(each.id)));
    this.kernels.sort((a, b) => seconds(b) - seconds(a));
    for (const name of ["Graph", "Swimlane", "Roofline"]) {
      this.#buttons.set(name, html("button", { role: "tab", onclick: () => this.#show(name) }, name));
    }
    document.body.append(
      html("header", { class: "top" },
        html("h1", {}, logo(), "Tilewright", html("span", {}, "Toolkit")),
        html("div", { role: "tablist" }, [...this.#buttons.values()]),
        html("span", { class: "run" }, title),
        iconButton("theme", "Switch theme", toggleTheme)),
      this.#main);
    addEventListener("keydown", (event) => {
      const isTyping = event.target.matches("input[type=search], select");
      if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey && this.#current.onKey?.(event)) event.preventDefault();
    });
    this.#show(this.kernels.length > 0 || !swimlane ? "Graph" : "Swimlane");
  }

  get #timeline() {
    return (this.parsedSwimlane ??= this.swimlane && new Timeline(this.swimlane));
  }

  #make(name) {
    if (name === "Graph") {
      return this.kernels.length > 0 ? new GraphTab(this.kernels) : absent("No graph", "There is no program.json beside this swimlane.");
    }
    const timeline = this.#timeline;
    if (!timeline?.launches.length) return absent("No timings", TO_PROFILE);
    if (name === "Swimlane") {
      return new SwimlaneTab(timeline, this.kernels, (kernel, block) => this.#show("Graph").visit(kernel, block, () => this.#show(name)));
    }
    if (timeline.isSimulated) return absent("No roofline for a simulated run", "The swimlane shows how busy each pipe is, and which one limits the kernel.");
    return new RooflineTab(timeline.summary, (totals) => this.#show("Swimlane").showLatestOf(totals));
  }

  #show(name) {
    if (!this.#tabs.has(name)) this.#main.append(this.#tabs.set(name, this.#make(name)).get(name).element);
    this.#current = this.#tabs.get(name);
    for (const tab of this.#tabs.values()) tab.element.hidden = tab !== this.#current;
    for (const [each, button] of this.#buttons) button.setAttribute("aria-selected", each === name);
    hideTooltip();
    this.#current.onShown?.();
    return this.#current;
  }
}

const banner = html("div", { class: "banner", role: "alert", onclick: () => banner.remove() });
addEventListener("error", ({ message }) => {
  setChildren(banner, `Part of this run cannot be shown. If its files were not edited, that is a fault in Tilewright: ${message}`);
  document.body.append(banner);
});

followSystemTheme();
new Toolkit(JSON.parse(document.getElementById("data").textContent));
