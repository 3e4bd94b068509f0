"""The comparison as a Markdown table and as a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.comparison import Results

# figure -> title, unit, and units per second or byte
FIGURES = {
    "forward": ("forward", "ms", 1e3),
    "training": ("forward + backward", "ms", 1e3),
    "memory": ("peak memory", "MB", 1e-6),
}
COLORS = {
    "torchgat": "#d55e00",
    "floor": "#bbbbbb",
    "PyG": "#08519c",
    "PyG, compiled": "#4292c6",
    "PyG, memory kept": "#9ecae1",
    "TF-GNN": "#009e73",
}


def table(results: Results) -> str:
    """Each peer's cell also gives its cost as a multiple of torchgat's."""
    names = list(next(iter(results.values())))
    lines = [f"| graph | figure | {' | '.join(names)} |", "|---" * (len(names) + 2) + "|"]
    for graph, row in results.items():
        for figure, (title, unit, scale) in FIGURES.items():
            cells = [_number(row[name][figure] * scale) for name in names]
            ratios = [f" ({_ratio(row[name][figure] / row['torchgat'][figure])}x)" for name in names[1:]]
            joined = " | ".join(cell + ratio for cell, ratio in zip(cells, ["", *ratios], strict=True))
            lines.append(f"| {graph} | {title}, {unit} | {joined} |")
    return "\n".join(lines)


def plot(results: Results, path: Path) -> None:
    """One panel per graph and figure, each on its own linear scale."""
    picture = Figure(figsize=(10, 0.4 + 1.5 * len(results)), layout="constrained")
    panels = picture.subplots(len(results), len(FIGURES), sharey=True, squeeze=False)
    for (graph, row), panel_row in zip(results.items(), panels, strict=True):
        panel_row[0].set_ylabel(graph, fontweight="bold")
        for (figure, (_, _, scale)), panel in zip(FIGURES.items(), panel_row, strict=True):
            values = [costs[figure] * scale for costs in row.values()]
            bars = panel.barh(list(row), values, color=[COLORS[name] for name in row])
            panel.bar_label(bars, [_number(value) for value in values], padding=3, fontsize=9)
            panel.set(xticks=[], xlim=(0, 1.2 * max(values)))
            panel.tick_params(length=0, labelsize=9)
            panel.spines[["top", "right", "bottom"]].set_visible(False)
    for (title, unit, _), panel in zip(FIGURES.values(), panels[0], strict=True):
        panel.set_title(f"{title}, {unit}", loc="left", fontsize=11)
    panels[0, 0].invert_yaxis()
    picture.suptitle("One GATv2 layer on the CPU; shorter is better")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.savefig(path, dpi=110)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _ratio(value: float) -> str:
    return f"{value:.1f}" if value >= 2 else f"{value:.2f}"
