// Python and C++ in the side panel, with the lines that matter marked.
import { html } from "dom.js";
import { count } from "format.js";

const CODE_CONTEXT = 3;
const MOST_LINES = 600;
const MOST_EXCERPTS = 8;

const tokens = (comment, keywords) =>
  new RegExp(`(${comment}.*)|("[^"]*"|'[^']*')|\\b(\\d[\\w.]*)|\\b(${keywords.replaceAll(" ", "|")})\\b`, "g");
const PYTHON = tokens("#", "def for in if elif else while return and or not None True False import from with as lambda");
const CPP = tokens("//", "for if else while return const constexpr auto true false namespace extern template void bool");
const TOKEN_CLASSES = ["comment", "string", "number", "keyword"];

function coloured(text, language) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(language)) {
    const kind = TOKEN_CLASSES[match.slice(1).findIndex((group) => group !== undefined)];
    parts.push(text.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

/** A row has a `number`, its `text`, and whether it `isMarked` or `followsGap`. */
function listing(rows, language) {
  const indent = Math.min(...rows.map((row) => row.text.search(/\S/)).filter((depth) => depth >= 0));
  return html("div", { class: "listing", tabindex: 0 }, html("div", {}, rows.map((row) =>
    html("div", { class: `line${row.isMarked ? " marked" : ""}${row.followsGap ? " after-gap" : ""}` },
      html("span", { class: "line-number" }, String(row.number)),
      html("code", {}, coloured(row.text.slice(indent), language))))));
}

const heading = (title, detail, hover) => html("h3", {}, title, html("span", { title: hover }, detail));

/** `excerpts` have the text around the lines. Without, each line stands alone. */
export function pythonSection(lines, excerpts = []) {
  const marked = new Map();
  for (const line of lines) {
    const holds = ({ file, first, lines: texts }) => file === line.file && first <= line.number && line.number < first + texts.length;
    const excerpt = excerpts.find(holds) ?? { file: line.file, first: line.number, lines: [line.text] };
    marked.set(excerpt, (marked.get(excerpt) ?? new Set()).add(line.number));
  }
  return [...marked].slice(0, MOST_EXCERPTS).map(([{ file, first, lines: texts }, numbers]) => {
    const rows = around(texts, [...numbers].map((number) => number - first), 2, first);
    return html("section", { class: "python" }, heading("Python", file.split("/").pop(), file), listing(rows, PYTHON));
  });
}

function around(texts, positions, context, firstNumber) {
  const marked = new Set(positions);
  const shown = new Set();
  for (const position of [...marked].sort((a, b) => a - b)) {
    for (let near = Math.max(position - context, 0); near <= position + context && near < texts.length; near++) shown.add(near);
  }
  return [...shown].slice(0, MOST_LINES).map((position, row) => ({
    number: position + firstNumber,
    text: texts[position],
    isMarked: marked.has(position),
    followsGap: row > 0 && !shown.has(position - 1),
  }));
}

/** With no `positions`, it is all shown. */
export function codeSection(texts, positions) {
  const wanted = positions ?? [...texts.keys()];
  const rows = around(texts, wanted, CODE_CONTEXT, 1).filter((row) => !row.text.startsWith("#line "));
  if (rows.length === 0) return null;
  for (const row of positions ? [] : rows) row.isMarked = false;
  const isCut = wanted.some((position) => position >= rows.at(-1).number + CODE_CONTEXT);
  const detail = isCut ? `kernel.cpp, up to line ${count(rows.at(-1).number)} of ${count(texts.length)}` : "kernel.cpp";
  return html("section", { class: "generated" }, heading("Generated code", detail), listing(rows, CPP));
}
