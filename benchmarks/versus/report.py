"""The figures as a table and as a chart."""

from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

Figures = dict[str, float]

LABELS = {
    "step": "A GRPO step's traffic",
    "crowd": "Three such steps at once, in six processes",
    "trajectory_put": "Put one trajectory, 64 in flight",
    "micro_batch_get": "Get a micro-batch: 32 rows, 5 ragged fields",
    "micro_batch_put": "Put one more column to it",
    "dense_put": "Put 288 MiB of dense tensors",
    "dense_get": "Get and read 288 MiB",
    "cold_put": "Put the first 288 MiB, into cold memory",
    "tenfold_put": "Put 2.8 GiB",
    "tenfold_get": "Get and read 2.8 GiB",
    "mixed_put": "Put 240 MiB of dense, jagged and text fields",
    "mixed_get": "Get and read those fields",
    "tag_update": "Update a tag",
    "list": "List 20,000 keys with their tags",
    "take": "Take 32 rows among 100,000",
    "start": "Start on a running Ray, and put a row",
    "idle_bytes": "Memory added by that",
}


def show(name: str, value: float) -> str:
    if name.endswith("_bytes"):
        return f"{value / 2**20:,.0f} MiB"
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{float(f'{value * scale:.3g}'):g} {unit}"


def table(theirs: Figures, ours: dict[str, Figures]) -> str:
    """In Markdown. `ours` has Headrace's figures under the title of each column."""
    rows = [["Work", "TransferQueue", *ours], ["---"] * (2 + len(ours))]
    for name in filter(theirs.__contains__, LABELS):
        cells = [f"{show(name, it[name])} ({theirs[name] / it[name]:.1f} times)" for it in ours.values()]
        rows.append([LABELS[name], show(name, theirs[name]), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(theirs: Figures, ours: Figures, path: Path) -> None:
    names = [name for name in LABELS if name in theirs]
    ratios = [theirs[name] / ours[name] for name in names]
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8, 0.9 + 0.21 * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([LABELS[name] for name in names], [ratio - 1 for ratio in ratios], left=1, color="#2a6fb0")
    notes = [f"{show(name, theirs[name])} → {show(name, ours[name])}" for name in names]
    axes.bar_label(bars, [f"{ratio:.1f}  ({note})" for ratio, note in zip(ratios, notes, strict=True)], padding=4)
    axes.set(xscale="log", xlim=(min(1, *ratios), 25 * max(ratios)), ylim=(len(names) - 0.4, -0.6))
    axes.set_title("How many times better Headrace does than TransferQueue, on one host", loc="right")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
