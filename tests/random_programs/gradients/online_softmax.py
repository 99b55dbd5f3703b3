"""Online softmaxes in the ways that people write them, and near misses, whose results depend on the running maximum."""

from ..program import as_list, follows_from_sizes
from ..statements import expose
from ..writer import Loop, Value, require

STALE = ["stale maximum", "stale maximum, never rescaled"]
FLAWS = [*STALE, "no rescale", "halved maximum", "squared weights", "raw sums", "offset", "exposed weights"]


def scores_from(w, x, index, tile):
    """How many keys there are, and the scores of a tile of them."""
    rows, columns = x.shape
    if w.chance(0.4):
        length, scores = columns, f"pypto.view({x}, [{rows}, {tile}], [0, {index}])"
    else:
        length = w.dim()
        keys = f"pypto.view({w.parameter([length, columns], 'FP32')}, [{tile}, {columns}], [{index}, 0])"
        scores = f"pypto.matmul({x}, {keys}, pypto.DT_FP32, b_trans=True) * {w.pick([0.25, 'gain'])}"
    if w.chance(0.3):
        seen = f"pypto.arange({tile}) + {index} <= pypto.unsqueeze(pypto.arange({rows}), 1)"
        scores = f"""pypto.where({seen}, {scores}, {w.pick([-1e4, 'float("-inf")'])})"""
    elif w.chance(0.3):  # As after padding on the left, the first tiles' weights underflow beside the last one's.
        scores = f"pypto.where(pypto.arange({tile}) + {index} >= {length} // 2, {scores}, -1e4)"
    return length, scores


def online_softmax(w):
    x = w.tensor(lambda value: value.dtype == "FP32" and value.rank == 2 and follows_from_sizes(value.shape[1]))
    rows, width, tile, index = x.shape[0], w.dim(), w.pick([1, 2, 3, 4, 8, 16]), w.name("i")
    length, scores = scores_from(w, x, index, tile)
    require(follows_from_sizes(length))
    w.check_size([rows, length, w.nominal([width]) // min(tile, 4) + w.nominal(x.shape[1:]) // 8 + 1])
    values = f"pypto.view({w.parameter([length, width], 'FP32')}, [{tile}, {width}], [{index}, 0])"
    flaw = w.pick(FLAWS) if w.chance(0.4) else None
    exposed = flaw == "exposed weights" and w.parameter([rows, length], "FP32", "output")
    top, total, acc, s, new, p, rescale = map(w.name, ["top", "sum", "acc", "s", "new", "p", "rescale"])
    lowest = w.pick([-3.0] if flaw in STALE else ['float("-inf")', -1e30, -1e30, -3.0])
    for name, columns, start in [(top, 1, lowest), (total, 1, 0), (acc, width, 0)]:
        w.line(f"{name} = pypto.full({as_list([rows, columns])}, {start}, pypto.DT_FP32)")

    power = w.pick(["pypto.exp({} - {})"] * 4 + ["pypto.exp2(({} - {}) * 1.5)", "pypto.exp({} * 0.5 - {} * 0.5)"])
    assignment = w.pick(["{} = {}", "{} = {}", "{}[:] = {}", "{}[0:, 0:] = {}"])
    style = w.weighted({"plain": 5, "first apart": 2, "own maximum": 2, "normalised": 1.5})
    with w.block(f"for {index} in pypto.loop(0, {length}, {tile}):", Loop(index, length, tile)):
        w.line(f"{s} = {scores}")
        peak, weight = f"pypto.amax({s}, -1, keepdim=True)", ""
        w.line(f"{new} = pypto.maximum({', '.join(w.random.sample([top, peak], 2))})")
        shift = top if flaw in STALE else f"{new} / 2" if flaw == "halved maximum" else new
        if style == "own maximum" and "inf" not in scores:
            shift, weight = peak, f" * {power.format(peak, shift)}"
        w.line(f"{p} = {power.format(s, shift)}")
        w.line(f"{rescale} = {1 if flaw == STALE[1] else power.format(top, new)}")
        if exposed:
            w.line(f"{exposed}[0:, {index}:] = {p}")
        summed = f"{p} * {p}" if flaw == "squared weights" else p
        more_total = f"pypto.sum({summed}, -1, keepdim=True){weight}"
        more_acc = f"pypto.matmul({p}, {values}, pypto.DT_FP32){weight}"
        kept = acc if flaw == "no rescale" else f"{acc} * {rescale}"
        updates = {acc: f"{kept} + {more_acc}", total: f"{total} * {rescale} + {more_total}", top: new}
        if style == "normalised":
            updates[acc] = f"({kept} * {total} + {more_acc}) / ({updates[total]})"
        if style == "first apart":
            with w.block(f"if pypto.is_loop_begin({index}):"):
                assign(w, assignment, {acc: more_acc, total: more_total, top: new})
            with w.block("else:"):
                assign(w, assignment, updates)
        else:
            assign(w, assignment, updates)

        text = acc if style == "normalised" else w.pick([f"{acc} / {total}", f"{acc} * (1 / {total})"])
        text = {"raw sums": f"{acc} * 1", "offset": f"{acc} / ({total} + 1)"}.get(flaw, text)
        result, ends_inside = Value(text, (rows, width), "FP32", kind="view"), w.chance(0.3)
        if ends_inside:
            with w.block(f"if pypto.is_loop_end({index}):"):
                w.loops = w.loops[:-1]  # The place of the result does not depend on this loop.
                expose(w, result)

    if not ends_inside:
        w.define(result)
    if w.chance(0.35):
        statistic = w.pick([f"{top} + pypto.log({total})"] * 2 + [f"{top} * 1", f"{total} * 1"])
        w.define(Value(statistic, (rows, 1), "FP32"))


def assign(w, assignment, updates):
    for name, value in updates.items():
        w.line(assignment.format(name, value))
