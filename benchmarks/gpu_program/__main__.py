"""Compiles a config's training step for a GPU, on a machine with none, and counts what one step would launch.

It needs the `cuda` extra. It exits with 1 if the step waits for the host, copies the data set or cannot fit.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.gpu_program.budgets import BUDGETS, faults
from benchmarks.gpu_program.cards import CARDS
from resflax.config.loading import get_config, overridden
from resflax.errors import UserError


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_program", description=__doc__)
    parser.add_argument("config", nargs="?", help="a shipped config's name, or a file")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="such as train.batch_size=1024")
    parser.add_argument("--card", choices=CARDS, default="h100")
    parser.add_argument("--devices", type=int, choices=range(1, 9), default=1, metavar="1-8", help="on one host")
    parser.add_argument("--no-evaluation", action="store_true", help="compile the training step alone")
    parser.add_argument("--json", action="store_true", help="print one object, for a script")
    parser.add_argument("--check", action="store_true", help="hold the main configs to their budgets on an H100")
    flags = parser.parse_intermixed_args()
    if flags.check == bool(flags.config):
        parser.error("give either a config or --check")
    if wrong := [setting for setting in flags.settings if "=" not in setting]:
        parser.error(f"{wrong[0]} is not KEY=VALUE")
    return flags


def measure(name: str, settings: Sequence[str], card: str, devices: int, with_evaluation: bool) -> dict[str, Any]:
    config = overridden(get_config(name), dict(text.removeprefix("--config.").split("=", 1) for text in settings))
    from benchmarks.gpu_program import host, programs

    counts = programs.count_programs(config, CARDS[card], devices, with_evaluation)
    counts["host_waits"] += host.host_waits(programs.hardware_of(CARDS[card], devices, config).steps_between_waits)
    return counts


def describe(counts: dict[str, Any]) -> str:
    collectives = "".join(f", {count} {kind}" for kind, count in counts["collectives"].items())
    return (
        f"{counts['kernels']} kernels in {counts['graphs']} CUDA graphs, {counts['host_waits']:g} waits for the host,"
        f" {counts['bytes'] / 1e6:,.0f} MB moved ({counts['bytes_outside_products'] / 1e6:,.0f} outside convolutions"
        f" and products){collectives}, {counts['peak_bytes'] / 2**20:,.0f} MiB at the peak"
    )


def check() -> list[str]:
    found = []
    for budget in BUDGETS:
        title = " ".join([budget.config, *budget.settings, f"on {budget.devices}"])
        counts = measure(budget.config, budget.settings, "h100", budget.devices, with_evaluation=False)
        print(f"{title}: {describe(counts)}", flush=True)
        found += [f"{title}: {fault}" for fault in faults(counts, budget)]
    return found


def show(flags: argparse.Namespace) -> list[str]:
    counts = measure(flags.config, flags.settings, flags.card, flags.devices, not flags.no_evaluation)
    if flags.json:
        print(json.dumps(counts))
    else:
        print(f"One step: {describe(counts)}")
        for name in sorted(counts.keys() & {"evaluation", "final_evaluation"}):
            print(f"One batch of the {name.replace('_', ' ')}: {describe(counts[name])}")
    return [f"{flags.config}: {fault}" for fault in faults(counts)]


def main() -> int:
    flags = parse_flags()
    # Leave any real card alone. A program from the compilation cache would come with no list of its thunks.
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    try:
        found = check() if flags.check else show(flags)
    except UserError as error:
        print(error, file=sys.stderr)
        return 2
    sys.stderr.writelines(f"{fault}\n" for fault in found)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
