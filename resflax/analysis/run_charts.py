"""The charts of one run."""

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from resflax.analysis.charts import by_epoch, chart, drawable, line_style
from resflax.runs.folder import Row

MAX_NAMED, MAX_COUNTED, MAX_CELLS = 100, 20, 1000
"""Up to how many classes a confusion matrix shows names, shows counts, and gives each class a cell of its own."""


@chart
def curves(history: list[Row]) -> Figure:
    figure, epochs = Figure((10, 3.4)), [row["epoch"] for row in history]
    splits = [split for split in ("train", "validation", "test") if f"{split}_loss" in history[0]]
    panels = [("loss", "Loss", 1), ("accuracy", "Accuracy, %", 100)]
    for axes, (key, title, scale) in zip(figure.subplots(1, 2), panels, strict=True):
        for index, split in enumerate(splits):
            values = [scale * row[f"{split}_{key}"] for row in history]
            axes.plot(epochs, values, label=split, markevery=len(epochs) // 25 + 1, **line_style(index))
        by_epoch(axes, title)
        axes.legend()
    return figure


def other_metrics(history: list[Row]) -> dict[str, bytes]:
    """Chart every metric that `curves` does not, such as the learning rate and the user's own, if there are any."""
    names = other_names(history[-1])
    return {"metrics": panels_of(history, names)} if names else {}


def other_names(row: Row) -> list[str]:
    shown = {f"{split}_{key}" for split in ("train", "validation", "test") for key in ("loss", "accuracy")}
    return [name for name in row if name not in {*shown, "epoch", "step", "train_seconds"}]


@chart
def panels_of(history: list[Row], names: list[str]) -> Figure:
    columns = 2 if len(names) in (2, 4) else 3
    rows, epochs = -(-len(names) // columns), [row["epoch"] for row in history]
    figure, titles = Figure((10, 2.4 * rows)), drawable([name.replace("_", " ") for name in names], 34)
    for index, (name, title) in enumerate(zip(names, titles, strict=True), 1):
        axes, values = figure.add_subplot(rows, columns, index), np.array([row.get(name) for row in history], float)
        axes.plot(epochs, values, markevery=len(epochs) // 25 + 1, **line_style(0))
        by_epoch(axes, title)
    return figure


@chart
def confusion(labels: np.ndarray, predicted: np.ndarray, names: list[str]) -> Figure:
    classes, cells = len(names), min(len(names), MAX_CELLS)
    counts = np.histogram2d(labels, predicted, cells, [(0, classes)] * 2)[0]
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(4.5 + 0.2 * classes, 11)
    figure = Figure((side + 1, side))
    axes = figure.subplots()
    # The square root lets the small shares off the diagonal show.
    extent = (-0.5, classes - 0.5, classes - 0.5, -0.5)
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), extent=extent, interpolation="nearest")
    figure.colorbar(image, shrink=0.6, label="% of the true class")
    axes.set(xlabel="predicted class", ylabel="true class")
    if classes <= MAX_NAMED:
        ticks, size = drawable(names, 18), min(10, 600 / classes)
        axes.set_xticks(range(classes), ticks, fontsize=size, rotation=90 * (max(map(len, ticks)) > 2))
        axes.set_yticks(range(classes), ticks, fontsize=size)
        axes.tick_params(length=0)
    if classes <= MAX_COUNTED:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 40 else "black"
            axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=colour, fontsize=8)
    return figure
