// Numbers and names as people read them.

export const significant = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });

export function duration(microseconds) {
  if (microseconds >= 999500) return `${significant(microseconds / 1e6)} s`;
  if (microseconds >= 999.5) return `${significant(microseconds / 1e3)} ms`;
  return microseconds >= 1 ? `${significant(microseconds)} µs` : `${Math.round(microseconds * 1e3)} ns`;
}

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
export const giga = (perSecond) => significant(perSecond / 1e9);
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const place = (line) => (line ? `${line.file.split("/").pop()}:${line.number}` : "");

/** A size that is known only at launch is "?". */
export const briefSizes = (sizes) => `[${sizes.map((size) => (typeof size === "number" ? size : "?")).join(", ")}]`;
export const briefType = (tensor) => tensor.dtype + (tensor.shape.length > 0 ? briefSizes(tensor.shape) : "");
export const fullType = (tensor) => tensor.dtype + (tensor.shape.length > 0 ? `[${tensor.shape.join(", ")}]` : "");
