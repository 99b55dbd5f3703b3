// The small controls that every tab uses.
import { html, svg } from "dom.js";

const ICONS = {
  back: "M10 3 5 8l5 5",
  forward: "m6 3 5 5-5 5",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  theme: "M13.5 9.5A6 6 0 0 1 6.5 2.5a6 6 0 1 0 7 7z",
};

export const iconButton = (icon, label, onclick) =>
  html("button", { class: "icon", "aria-label": label, title: label, onclick },
    svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[icon] })));

export const zoomButtons = (zoomBy, fit) =>
  html("div", { class: "joined" },
    iconButton("minus", "Zoom out", () => zoomBy(1 / 1.5)),
    iconButton("plus", "Zoom in", () => zoomBy(1.5)),
    iconButton("fit", "Fit", fit));

/** `choose` gets the position of the label that was picked. */
export const chooser = (name, labels, chosen, choose) =>
  html("select", { "aria-label": name, onchange: (event) => choose(event.target.selectedIndex) },
    labels.map((label, position) => html("option", { selected: position === chosen }, label)));

export const swatch = (colour) => html("i", { class: "swatch", style: `background: ${colour}` });

export const bar = (share, colour) =>
  html("span", { class: "bar" }, html("i", { style: `width: ${Math.min(share, 1) * 100}%; background: ${colour}` }));

/** Pairs of a name and a value. Those with no value are left out. */
export const facts = (pairs) =>
  html("dl", { class: "facts" },
    pairs.filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

export const table = (headings, rows) =>
  html("table", {},
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading)))),
    html("tbody", {}, rows));

/** A row that acts on a click, or on Enter. */
export const activeRow = (cells, act) =>
  html("tr", act ? { tabindex: 0, onclick: act, onkeydown: (event) => event.key === "Enter" && act() } : {},
    cells.map((cell) => html("td", {}, cell)));

export const emptyState = (title, advice) =>
  html("div", { class: "empty" }, html("h2", {}, title), html("p", {}, advice));
