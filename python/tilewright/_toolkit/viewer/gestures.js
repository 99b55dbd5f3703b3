// Dragging and the wheel, for both canvases.

const SLACK = 4;
const PIXELS_A_LINE = 16;

/** `pan(dx, dy)` follows a drag. The click that ends one is swallowed. */
export function onDrag(element, pan) {
  let last = null;
  let dragged = false;
  element.addEventListener("pointerdown", (event) => {
    last = event.button === 0 ? event : null;
    dragged = false;
  });
  element.addEventListener("pointermove", (event) => {
    if (!last || event.buttons === 0) return;
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    if (!dragged && Math.hypot(dx, dy) < SLACK) return;
    // Only now, since a capture would take the click away from what is under the pointer.
    element.setPointerCapture(event.pointerId);
    [last, dragged] = [event, true];
    pan(dx, dy);
  });
  element.addEventListener("click", (event) => dragged && event.stopImmediatePropagation(), { capture: true });
}

export function pointIn(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

/** A pinch arrives as small steps of the wheel, with Ctrl held. */
export function wheelFactor(event) {
  const pixels = event.deltaY * (event.deltaMode === 0 ? 1 : PIXELS_A_LINE);
  return Math.exp(-Math.max(Math.min(pixels * (event.ctrlKey ? 0.01 : 0.002), 0.7), -0.7));
}
