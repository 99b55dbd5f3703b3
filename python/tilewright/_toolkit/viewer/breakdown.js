// Under the lanes: a kernel's figures, and where its time went.
import { html } from "dom.js";
import { count, duration, giga, percent, place, significant } from "format.js";
import { shareOfBlock } from "kernel.js";
import { hint } from "panel.js";
import { blockColour } from "theme.js";
import { activeRow, bar, swatch, table } from "widgets.js";

const MOST_BLOCKS = 40;

const tiles = (pairs) =>
  html("div", { class: "tiles" }, pairs.map(([name, value]) => html("div", {}, html("b", {}, value), html("span", {}, name))));

/** `open` gets a block's number, and is null if there is no graph to show it in. */
export function measuredBreakdown(totals, summary, open) {
  const { calls, seconds, bytes, flops } = totals;
  const blocks = totals.blocks.map((block, number) => ({ ...block, number })).sort((a, b) => b.seconds - a.seconds);
  const rows = blocks.slice(0, MOST_BLOCKS).map((block) => {
    const [share, colour, line] = [shareOfBlock(totals, block), blockColour(block.number), summary.lines[block.line]];
    return activeRow(
      [[swatch(colour), `Block ${block.number} · ${block.kind}`], [bar(share, colour), percent(share)], place(line), html("code", {}, line?.text)],
      open && (() => open(block.number)));
  });
  return [
    tiles([
      [`mean of ${count(calls)}`, duration((seconds * 1e6) / calls)],
      ["at best", duration(totals.best_seconds * 1e6)],
      ["GB/s", giga(bytes / seconds)],
      ["GFLOP/s", giga(flops / seconds)],
      ["of the roofline", summary.peaks?.flops > 0 ? percent(totals.floor_share) : "?"],
      ["idle", percent(totals.idle_share)],
    ]),
    hint(totals.hint),
    table(["Block", "Share of the time", "Line", "Python"], rows),
  ];
}

export function simulatedBreakdown({ target, estimated_us: time = 0, limiting_pipe: pipe = "", hbm_bytes: bytes = 0, utilisation = {} }) {
  const busiest = Object.entries(utilisation).sort(([, a], [, b]) => b - a);
  return [
    tiles([
      [`estimated, on ${target}`, duration(time)],
      ["limiting pipe", String(pipe)],
      ["GB/s of HBM", significant(bytes / (time || 1) / 1e3)],
    ]),
    table(["Pipe", "Busy, over all such cores"], busiest.map(([name, share]) => activeRow([name, [bar(share, "var(--accent)"), percent(share)]]))),
  ];
}
