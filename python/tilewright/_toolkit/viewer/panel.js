// The side panel, which describes what is selected.
import { html, setChildren } from "dom.js";
import { place } from "format.js";
import { swatch } from "widgets.js";

const MOST_NOTES = 12;

export class Panel {
  element = html("aside", { class: "panel", "aria-label": "Details" });

  /** An `action` has a `label` and a function to `run`. */
  show({ title, colour, labels = [], action }, ...sections) {
    const chips = [...new Set(labels)].filter(Boolean).map((label) => html("span", { class: "chip" }, label));
    setChildren(this.element,
      html("header", {},
        html("h2", {}, colour && swatch(colour), title),
        action && html("button", { class: "primary", onclick: action.run }, action.label)),
      chips.length > 0 && html("div", { class: "chips" }, chips),
      sections);
    this.element.scrollTop = 0;
    for (const listing of this.element.querySelectorAll(".listing")) {
      listing.scrollTop = Math.max((listing.querySelector(".marked")?.offsetTop ?? 0) - 60, 0);
    }
  }
}

export const advice = (text) => html("p", { class: "advice" }, text);
export const hint = (text) => text && html("p", { class: "hint" }, text);

export function notesSection(notes) {
  if (notes.length === 0) return null;
  const isWarning = (note) => /^not (vectorised|parallel|retiled)/.test(note.text);
  const ordered = [...notes.filter(isWarning), ...notes.filter((note) => !isWarning(note))].slice(0, MOST_NOTES);
  return html("section", {}, html("h3", {}, "The compiler's notes"), html("ul", { class: "notes" }, ordered.map((note) =>
    html("li", { class: isWarning(note) && "warning" }, html("b", {}, place(note.line)), " ", note.text))));
}
