import { html, setChildren } from "dom.js";

const OFFSET = 14;
const box = html("div", { class: "tooltip", role: "tooltip", hidden: true });

export function showTooltip(pointer, ...contents) {
  setChildren(box, contents);
  document.body.append(box);
  box.hidden = false;
  const fitsBelow = pointer.clientY + OFFSET + box.offsetHeight < innerHeight;
  box.style.left = `${Math.max(Math.min(pointer.clientX + OFFSET, innerWidth - box.offsetWidth - OFFSET), 0)}px`;
  box.style.top = `${pointer.clientY + (fitsBelow ? OFFSET : -OFFSET - box.offsetHeight)}px`;
}

export function hideTooltip() {
  box.hidden = true;
}
