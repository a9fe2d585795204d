"""Measurements as Markdown tables and as a chart."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.workload import Measurement, Workload

Comparison = dict[str, Measurement]
"""The first is the one that the others are held against."""

console = Console(width=130, highlight=False, soft_wrap=False)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(*header, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    console.print(table)


def print_comparison(
    workload: Workload, comparison: Comparison, counts: tuple[str, ...] = ()
) -> None:
    first = next(iter(comparison.values()))
    rows = []
    for name, measured in comparison.items():
        accuracy = measured.accuracy(workload.gold)
        rows.append(
            [
                name,
                f"{measured.rate:.3g}",
                f"{measured.rate / first.rate:.2f}",
                f"{measured.tokens / measured.seconds:.3g}",
                f"{measured.peak_rss / 1e9:.2f}",
                f"{measured.peak_mlx / 1e9:.2f}" if measured.peak_mlx else "",
                f"{measured.agreement(first):.1%}",
                "" if accuracy is None else f"{accuracy:.3f}",
                *(f"{measured.counts[key]:,}" for key in counts),
            ]
        )
    header = ["", "jobs/s", "ratio", "tokens/s", "peak GB", "MLX GB", "same answers", "accuracy"]
    print_table([*header, *(key.removesuffix("_tokens") for key in counts)], rows)


def draw(comparisons: dict[str, Comparison], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    heights = [len(comparison) for comparison in comparisons.values()]
    figure = Figure(
        figsize=(7, 0.9 + 0.3 * sum(heights) + 0.4 * len(heights)), layout="constrained"
    )
    figure.suptitle(title)
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (name, comparison) in zip(panels, comparisons.items(), strict=True):
        colours = ["#1f6feb" if label.startswith("mlxq") else "#999999" for label in comparison]
        bars = panel.barh(list(comparison), [m.rate for m in comparison.values()], color=colours)
        panel.bar_label(bars, fmt="%.3g", padding=3)
        panel.set_title(name, loc="left", fontsize=10, fontweight="bold")
        panel.invert_yaxis()
        panel.margins(x=0.1)
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
