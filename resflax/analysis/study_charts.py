"""The charts of a study. Each takes an entry for every variant, in order, so that a variant keeps its colour."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from resflax.analysis.charts import by_epoch, drawable, line_style, paper_chart
from resflax.runs.folder import Row

LONGEST_NAME = 44


def with_legend(names: list[str], height: float) -> Figure:
    labels = drawable(names, LONGEST_NAME)
    columns = max(min(len(names), 110 // (max(map(len, labels)) + 8)), 1)
    figure = Figure((10, height + 0.22 * -(-len(names) // columns)))
    lines = [Line2D([], [], **line_style(index)) for index in range(len(names))]
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, handlelength=3.5)
    return figure


def band(axes: Axes, index: int, by_seed: np.ndarray, middle: np.ndarray) -> None:
    """Draw a line through `middle`, in a band from the lowest seed to the highest."""
    x, style = np.arange(1, len(middle) + 1), line_style(index)
    axes.fill_between(x, by_seed.min(axis=0), by_seed.max(axis=0), color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(x, middle, markevery=len(x) // 15 + 1, **style)


@paper_chart
def curves(histories: dict[str, list[list[Row]]]) -> Figure:
    """Plot accuracy on each split that was scored, from the history of each variant's finished seeds."""
    figure, titles = (
        with_legend(list(histories), 3.8),
        {"train": "Training", "validation": "Validation", "test": "Test"},
    )
    logged = {key for seeds in histories.values() if seeds for key in seeds[0][0]}
    splits = [split for split in titles if split == "train" or f"{split}_accuracy" in logged]
    for axes, part in zip(figure.subplots(1, len(splits), sharey=True, squeeze=False)[0], splits, strict=True):
        for index, seeds in enumerate(histories.values()):
            if seeds and f"{part}_accuracy" in seeds[0][0]:
                epochs = min(map(len, seeds))  # Seeds may stop early, each at its own epoch.
                by_seed = np.array([[100 * row[f"{part}_accuracy"] for row in history[:epochs]] for history in seeds])
                band(axes, index, by_seed, by_seed.mean(axis=0))
        by_epoch(axes, f"{titles[part]} accuracy, %")
        axes.tick_params(labelleft=True)
    return figure


@paper_chart
def differences(variants: list[dict[str, Any]], metric: str) -> Figure:
    figure = Figure((10, 1.1 + 0.36 * (len(variants) - 1)))
    axes, names = figure.subplots(), drawable([variant["variant"] for variant in variants], LONGEST_NAME)
    axes.axvline(0, color="#666666", linewidth=1)
    for index, variant in list(enumerate(variants))[1:]:
        difference, style = variant["difference"], line_style(index)
        if difference["interval"]:
            axes.hlines(index, *np.multiply(100, difference["interval"]), color=style["color"], linewidth=2)
        if difference["pairs"]:
            axes.plot(100 * difference["mean"], index, color=style["color"], marker=style["marker"])
    axes.set_yticks(range(1, len(names)), names[1:])
    axes.set(ylim=(len(names) - 0.4, 0.4), xlabel=f"{metric.replace('_', ' ')} less that of {names[0]}, in points")
    axes.grid(axis="x")
    return figure


@paper_chart
def gradients(sizes: dict[str, list[np.ndarray]]) -> Figure:
    """Plot gradient norms by layer, from an array for each finished seed with those at the start and the end."""
    figure = with_legend(list(sizes), 3.8)
    for moment, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for index, seeds in enumerate(sizes.values()):
            if seeds:
                by_seed = np.array([np.where(size[moment] > 0, size[moment], np.nan) for size in seeds])
                band(axes, index, by_seed, np.exp(np.log(by_seed).mean(axis=0)))
        title = f"Gradient length {'after' if moment else 'before'} training"
        axes.set(title=title, xlabel="layer, from the input", yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.tick_params(labelleft=True)
        axes.grid()
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,)))
    axes.yaxis.set(major_formatter=FuncFormatter(lambda y, _: f"{y:g}"), minor_formatter=NullFormatter())
    return figure
