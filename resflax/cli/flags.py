"""The command line's flags, and the environment variables that stand in for some of them."""

import argparse
import os
import re
import textwrap
from typing import Any, NoReturn

from resflax.cli import absl_flags
from resflax.config.kinds import COUNT, whole
from resflax.config.loading import accepted, parse, shipped_configs
from resflax.config.settings import SETTINGS
from resflax.config.studies import shipped_studies
from resflax.errors import UserError

USING = "workdir epoch trust_code config"
COMMANDS = {
    "train": (
        "train a config, or resume it (the default)",
        "config overrides workdir coordinator processes process_id",
    ),
    "resume": (
        "go on with the run in --workdir, by its saved settings",
        "workdir trust_code config coordinator processes process_id",
    ),
    "evaluate": ("score a run on its test set, or on other labelled images", f"{USING} data json"),
    "predict": ("classify each PATH, an image or a folder, and print CSV", f"{USING} paths top_k jsonl"),
    "export": ("write a run's network as ONNX or safetensors", f"{USING} output"),
    "gradcheck": ("compare the model's hand-derived gradients with jax.grad's", "config overrides workdir"),
    "study": ("train every variant of a study with every seed, and compare them", "config overrides workdir shard"),
    "report": ("rebuild report.html for a run or a study", "workdir trust_code config"),
    "compare": ("compare the runs in each PATH: their settings, curves and test answers", "paths workdir"),
}
"""What each command does, and the flags that it takes."""
REQUIRED = {
    "resume": "workdir",
    "evaluate": "workdir",
    "predict": "workdir paths",
    "export": "workdir output",
    "report": "workdir",
    "compare": "paths",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `resflax --help`.")


def build_parser() -> Parser:
    lists = {"shipped configs": shipped_configs(), "shipped studies": shipped_studies(), "settings (KEY)": SETTINGS}
    wrap = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="  ").fill
    parser = Parser(
        prog="resflax",
        usage="resflax [COMMAND] [--config=NAME] [--workdir=DIR] [--config.KEY=VALUE ...] [PATH ...]",
        description="\n".join(["commands:", *(f"  {name:10} {does}" for name, (does, _) in COMMANDS.items())]),
        epilog="\n\n".join(
            [absl_flags.HELP, *(f"{title}:\n{wrap(', '.join(names))}" for title, names in lists.items())]
        ),
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28, width=100),
        allow_abbrev=False,
    )
    parser.add_argument("command", nargs="?", default="train", choices=list(COMMANDS), help=argparse.SUPPRESS)
    parser.add_argument("paths", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="NAME", help="a file, or a shipped config or study")
    parser.add_argument(
        "--workdir", metavar="DIR", help="the run's or study's folder, or a gs:// path (default: in runs/)"
    )
    hosts = parser.add_argument_group("train and resume, on several hosts (Slurm needs none of these)").add_argument
    hosts("--coordinator", metavar="HOST:PORT", help="where process 0 listens [JAX_COORDINATOR_ADDRESS]")
    hosts("--processes", metavar="N", help="how many there are [JAX_NUM_PROCESSES]")
    hosts("--process-id", metavar="I", help="which this is, from 0 [JAX_PROCESS_ID]")
    study = parser.add_argument_group("study").add_argument
    study("--shard", metavar="I/N", help="train only share I of N, from 0 (default: by the Slurm array's index)")
    use = parser.add_argument_group("using a run").add_argument
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    use("--epoch", metavar="N", help="take the weights that checkpoint.keep kept at this epoch")
    use("--data", metavar="SOURCE", help="evaluate: a folder, an .npz file or a TFDS name")
    use("--json", **switch, help="evaluate: print one JSON object")
    use("--top-k", metavar="K", help="predict: give the K likeliest classes of each image")
    use("--jsonl", **switch, help="predict: print JSON Lines")
    use("--output", metavar="FILE", help="export: a name that ends in .onnx or .safetensors")
    use("--trust-code", **switch, help="import the code that the run names (or give --config for it)")
    return parser


def parse_flags(argv: list[str]) -> argparse.Namespace:
    """Parse and check `argv`. The result's `overrides` holds each `--config.KEY=VALUE` as text by key."""
    parser, argv = build_parser(), absl_flags.consume(argv)
    for flag in dict.fromkeys(word.partition("=")[0] for word in argv if word.startswith("--config.")):
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    flags = parser.parse_intermixed_args(argv)
    flags.paths = flags.paths or None
    given = [name for name, value in vars(flags).items() if value is not None and name != "command"]
    for name in given:
        if ("overrides" if name.startswith("--") else name) not in COMMANDS[flags.command][1].split():
            parser.error(f"`{flags.command}` does not take {flags.paths[0] if name == 'paths' else as_typed(name)}")
    for name in REQUIRED.get(flags.command, "").split():
        if not vars(flags)[name]:
            parser.error(f"`{flags.command}` needs {as_typed(name)}")
    flags.overrides = {name.removeprefix("--config."): vars(flags)[name] for name in given if name.startswith("--")}
    if flags.command in ("train", "resume"):
        flags.coordinator, flags.processes, flags.process_id = place_in_cluster(flags)
    elif flags.command == "study":
        flags.shard = parse_shard(flags.shard or slurm_array_shard())
    elif flags.command == "predict":
        flags.top_k = accepted("--top-k", parse(flags.top_k or "1"), COUNT)
    if flags.epoch is not None:
        flags.epoch = accepted("--epoch", parse(flags.epoch), whole(0))
    return flags


def as_typed(name: str) -> str:
    return "a PATH" if name == "paths" else name if "." in name else f"--{name.replace('_', '-')}"


def place_in_cluster(flags: argparse.Namespace) -> tuple[str | None, int | None, int | None]:
    coordinator = flags.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS", "")
    processes = flags.processes or os.environ.get("JAX_NUM_PROCESSES", "")
    process_id = flags.process_id or os.environ.get("JAX_PROCESS_ID", "")
    if processes == "1" or not (processes or process_id or flags.coordinator):
        return None, 1 if processes else None, None
    if not re.fullmatch(r".+:\d+", coordinator) or not (processes.isdecimal() and process_id.isdecimal()):
        raise UserError("Several hosts need all of --coordinator=HOST:PORT, --processes=N and --process-id=I.")
    if int(process_id) >= int(processes):
        raise UserError(f"--process-id is {process_id}, but counts from 0, so it must be below {processes}.")
    return coordinator, int(processes), int(process_id)


def slurm_array_shard() -> str:
    """Return this task's shard as I/N. An array of 0-3 or of 1-4 shares a study among four, and gaps are refused."""
    task, low, high, count = (os.environ.get(f"SLURM_ARRAY_TASK_{part}") for part in ("ID", "MIN", "MAX", "COUNT"))
    if not (task and count):
        return "0/1"
    if high and int(high) - int(low or 0) + 1 != int(count):
        raise UserError("This Slurm array has gaps. Use a plain range such as --array=0-3, or pass --shard=I/N.")
    return f"{int(task) - int(low or 0)}/{count}"


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise UserError(f"--shard is {text}, but must be I/N with I from 0 to N-1, such as 0/4.")
    return int(index), int(count)
