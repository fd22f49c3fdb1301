"""A study's table as CSV, for further work, and as LaTeX, for a paper. In both, a variant's name stays text."""

import re
from typing import Any

from resflax.analysis.results import Results
from resflax.runs import spreadsheet

COUNTS = ("finished", "diverged", "pending")
MEANS = ("mean", "std", "mean_without_tta", "train_accuracy", "train_seconds")
LATEX_TEXT = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[*'-,"},  # They could be taken for an option, or join their neighbour.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


def as_csv(results: Results) -> str:
    """Return a row for each variant, with its numbers unrounded and its accuracies as shares of one."""

    def row(variant: dict[str, Any]) -> dict[str, Any]:
        difference = variant["difference"] or {}
        low, high = difference.get("interval") or (None, None)
        return {
            "variant": spreadsheet.as_text(variant["variant"]),
            "metric": results["metric"],
            **{key: variant[key] for key in (*COUNTS, *MEANS)},
            "difference": difference.get("mean"),
            "difference_low": low,
            "difference_high": high,
            "verdict": difference.get("verdict", "baseline"),
        }

    rows = [row(variant) for variant in results["variants"]]
    return "".join(f"{spreadsheet.line(*cells)}\n" for cells in [rows[0], *(row.values() for row in rows)])


def as_latex(table: list[list[str]]) -> str:
    """Return a `tabular` of the table that the terminal shows, whose first and last columns are text."""

    def line(cells: list[str]) -> str:
        numbers = [re.sub(r"-(?=\d)", "$-$", cell.replace("%", r"\%")) for cell in cells[1:]]
        return " & ".join([latex_text(cells[0]), *numbers]) + r" \\"

    heading, *rows = map(line, table)
    columns = "l" + "r" * (len(table[0]) - 2) + "l"
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([r"% Needs \usepackage{booktabs}.", *lines, r"\end{tabular}", ""])


def latex_text(text: str) -> str:
    return "".join(LATEX_TEXT.get(letter, letter if letter.isprintable() else " ") for letter in text)
