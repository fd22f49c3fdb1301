"""Turns results files into the tables of docs/performance.md, and its chart."""

import collections
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES
from benchmarks.plan import OURS

Results = dict[str, Any]


def group(results: Results, kind: str) -> Results:
    return {name.partition("/")[2]: value for name, value in results.items() if name.startswith(f"{kind}/")}


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    if not (rows := list(rows)):
        return ""
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return f"{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def title(machine: Results) -> str:
    python = machine["python"].rpartition(".")[0]
    return f"{machine['device']}, {machine['precision']}, Python {python}, JAX {machine['jax']}"


def speed_tables(results: Results) -> Iterator[str]:
    races = group(results, "speed")
    entries = [(name, entry) for race in races.values() for name, entry in race.items()]
    names = list(dict.fromkeys(name for name, entry in entries if "train" in entry))
    versions = sorted({f"{library} {v}" for _, entry in entries for library, v in entry.get("versions", {}).items()})
    skipped = sorted({f"{name} ({entry['skipped']})" for name, entry in entries if "skipped" in entry})
    yield f"Libraries: {', '.join(versions)}." * bool(versions) + f" Skipped: {'; '.join(skipped)}." * bool(skipped)

    def cell(race: Results, name: str, task: str) -> str:
        if task not in race.get(name, {}):
            return "-"
        if task == "peak_bytes":
            return f"{race[name][task] / 2**20:,.0f}"
        lead = f" ({race[OURS][task] / race[name][task]:.2f}x)" if name != OURS and task in race[OURS] else ""
        return f"{race[name][task]:,.0f}{lead}"

    def rows(task: str) -> list[list[str]]:
        return [[case, *(cell(race, name, task) for name in names)] for case, race in races.items()]

    peak = results["machine"]["peak_flops"]
    shares = [f"{race[OURS].get('train', 0) * CASES[case].train_flops() / peak:.0%}" for case, race in races.items()]
    ranges = [" to ".join(f"{rate:,.0f}" for rate in race[OURS].get("train_range", ())) for race in races.values()]
    training = [[*row, span, share] for row, span, share in zip(rows("train"), ranges, shares, strict=True)]
    header = ["", *names, "resflax's range", "Share of peak"]
    yield table("**Training, images/s** (resflax's lead in brackets)", header, training)
    yield table("**Inference, images/s**", ["", *names], rows("infer"))
    yield table("**Peak memory, MiB**", ["", *names], rows("peak_bytes"))


def option_rows(results: Results) -> Iterator[list[str]]:
    for piece, race in group(results, "options").items():
        for name, entry in race.items():
            if name != OURS:
                speed = f"{entry['train'] / race[OURS]['train']:.2f}x" if "train" in entry else "failed"
                yield [f"{piece.partition('/')[0]}, {name}", speed]


def profile_rows(results: Results) -> Iterator[list[str]]:
    kinds = {"convolution|cudnn|xmma|cutlass|dot_general": "products", "optimizer": "optimiser", "reduce": "sums"}
    kinds |= {"transpose|copy": "transposes", "": "other"}
    for case, lines in group(results, "profile").items():
        shares: dict[str, float] = collections.defaultdict(float)
        for line in lines:
            shares[next(kind for pattern, kind in kinds.items() if re.search(pattern, line))] += float(line.split()[0])
        yield [case, *(f"{shares[kind] / sum(shares.values()):.0%}" for kind in kinds.values())]


def process_rows(results: Results) -> Iterator[list[str]]:
    for config, runs in group(results, "run").items():
        yield [f"`resflax --config={config}`", *(f"{runs[start]['seconds']:.1f}" for start in ("cold", "warm"))]
    if "numpy" in results:
        yield ["`mnist_cnn` as the NumPy original runs it", "-", f"{results['numpy']:.1f}"]
    for name, seconds in group(results, "start").items():
        if "cold" in seconds:
            yield [f"Start, train and score one pass of resnet20: {name}", *(f"{s:.1f}" for s in seconds.values())]


def command_rows(sizes: Results) -> Iterator[list[str]]:
    for command in next(iter(sizes.values()), ()):
        yield [command, *(f"{seconds[command]:.1f}" for seconds in sizes.values())]


def other_rows(results: Results) -> Iterator[list[str]]:
    if answers := results.get("answers"):
        yield ["`--help`; a misspelt setting", f"{answers['help']:.2f} s; {answers['mistake']:.2f} s"]
    if seconds := results.get("compile"):
        yield ["Compiling ResNet-20; ResNet-110", f"{seconds['resnet20']:.1f} s; {seconds['resnet110']:.1f} s"]
    if runs := group(results, "run"):
        yield ["Programs compiled after a change of seed", str(sum(run["recompiled"] for run in runs.values()))]
    if spent := results.get("bookkeeping"):
        yield ["Logging, metrics and checkpoints, as a share of a ResNet-30 run", f"{spent['share']:.1%}"]
    for images, run in results.get("growth", {}).items():
        figures = f"{run['seconds']:.1f} s, {run['peak_bytes'] / 2**20:,.0f} MiB"
        yield [f"One epoch of ResNet-20 on {int(images):,} images, whole process", figures]
    for precision in ("bfloat16", "float32"):
        if scores := [100 * run["test_accuracy"] for run in group(results, f"precision/{precision}").values()]:
            each = ", ".join(f"{score:.1f}" for score in scores)
            yield [f"Short ResNet-20 runs on CIFAR-10 in {precision}", f"{statistics.mean(scores):.1f}% ({each})"]
    if seeds := results.get("seeds"):
        gain = seeds["count"] * seeds["one"] / seeds["many"]
        yield [f"{seeds['count']} seeds of ResNet-20 under `vmap`, against one after another", f"{gain:.2f}x the speed"]


def folder_tables(results: Results) -> Iterator[str]:
    def timed(seconds: Results, name: str) -> str:
        return f"{seconds[name]:,.1f}" + f" ({seconds[name] / seconds[OURS]:.2f}x)" * (not name.startswith(OURS))

    for kind, decoded in group(results, "decode").items():
        files, seconds = f"{decoded['images']:,} JPEGs of {decoded['file_bytes'] / 1e6:.1f} MB", decoded["seconds"]
        row = [files, *(timed(seconds, name) for name in seconds)]
        yield table(f"**Decoding {kind} photographs, seconds**", ["", *seconds], [row])
    if predicted := results.get("folders/predict"):
        rows = [
            [f"{int(count):,}", *(timed(seconds, name) for name in seconds)] for count, seconds in predicted.items()
        ]
        yield table("**`predict` with ResNet-18, whole process, seconds**", ["Images", *predicted["1"]], rows)
    if rates := results.get("folders/crops"):
        cells = [f"{rate:,.0f}" + f" ({rates[OURS] / rate:.2f}x)" * (name != OURS) for name, rate in rates.items()]
        yield table("**Random resized crops from JPEGs, images/s**", ["", *rates], [["500x375 to 224x224", *cells]])
    rows = [
        [
            f"{run['images']:,}, {'streamed' if run['streams'] else 'held on the device'}",
            *(
                f"{figure:,.0f}"
                for figure in (run["data_bytes"] / 2**20, run["peak_bytes"] / 2**20, run["images_per_second"])
            ),
        ]
        for run in results.get("folders/stream", ())
    ]
    yield table("**Streaming**", ["Images", "Data, MiB", "Peak memory, MiB", "Training images/s"], rows)


def record_rows(results: Results) -> Iterator[list[str]]:
    if race := results.get("record race"):
        for name, run in (("`cifar10_fast`", race), ("The record's recipe, in PyTorch at its best", race["record"])):
            lead = "" if run is race else f" ({run['seconds'] / race['seconds']:.2f}x)"
            size = [f"{race['images']:,}", str(race["seeds"])]
            yield [name, *size, f"{run['seconds']:,.1f}{lead}", f"{run['test_accuracy']:.2%}"]


def section(results: Results) -> str:
    machine = results["machine"]
    sizes = group(results, "commands")
    kernels = ["", "Convolutions and products", "Optimiser", "Sums", "Transposes", "Other"]
    parts = [
        f"### {title(machine)}",
        f"A large matrix product peaks at {machine['peak_flops'] / 1e9:,.0f} GFLOP/s in {machine['precision']}.",
        *speed_tables(results),
        table(
            "**CIFAR-10 by the record's clock**",
            ["", "Images", "Seeds", "Seconds", "Test accuracy"],
            record_rows(results),
        ),
        table("**Whole process, seconds**", ["", "Cold", "Warm"], process_rows(results)),
        table("**Every command, warm, seconds**", ["", *map(str.title, sizes)], command_rows(sizes)),
        *folder_tables(results),
        table("**Each option's training speed, against the default**", ["", "Speed"], option_rows(results)),
        table("**Where a step's time goes**", kernels, profile_rows(results)),
        table("**Other measurements**", ["", "Result"], other_rows(results)),
    ]
    return "\n\n".join(filter(None, parts))


def rewrite(page: Path, module: str, text: str) -> None:
    """Replace the part of `page` that `module` writes."""
    start, end = f"<!-- Written by `python -m {module}`. -->", "<!-- End of what it writes. -->"
    before, _, rest = page.read_text().partition(start)
    page.write_text(before + "\n\n".join([start, text, end]) + rest.partition(end)[2])


def write_docs(machines: list[Results], docs: Path) -> None:
    """Machines with the most results come first."""
    machines = sorted(machines, key=len, reverse=True)
    sections = [section(results) for results in machines]
    if not any(results["machine"]["gpu"] for results in machines):
        sections.append("### GPU\n\nEvery GPU figure is not yet measured.")
    rewrite(docs / "performance.md", "benchmarks", "\n\n".join(sections))
    draw_chart([results for results in machines if "speed/resnet20" in results][:1], docs / "performance.png")


def draw_chart(machines: list[Results], path: Path) -> None:
    from matplotlib.figure import Figure

    for results in machines:
        figure = Figure(figsize=(9, 2.6), layout="constrained")
        figure.suptitle(f"Training images per second at batch 128: {title(results['machine'])}", fontsize=11)
        for axes, case in zip(figure.subplots(1, 2, sharey=True), ("resnet30", "resnet20"), strict=True):
            rates = {name: entry["train"] for name, entry in results[f"speed/{case}"].items() if "train" in entry}
            colours = ["#0072B2" if name == OURS else "#B0B0B0" for name in rates]
            axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), fmt="{:,.0f}", padding=3)
            axes.set(title=case, xticks=[], ylim=(len(rates) - 0.5, -0.5), xlim=(0, 1.15 * max(rates.values())))
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.savefig(path, dpi=110, metadata={"Software": None})
