"""The command line: flags in, one command out."""

import argparse
import sys
import textwrap
from pathlib import Path
from typing import NoReturn

from resflax.config import allow_imports_from, get_config, overridden, shipped_configs
from resflax.errors import DivergedError, GradientMismatchError, StoppedError, UserError
from resflax.settings import SETTINGS

EXIT_STATUS = {UserError: 2, StoppedError: 75, DivergedError: 1, GradientMismatchError: 1}
COMMANDS = """commands:
  train      train a config, or resume it (the default)
  gradcheck  compare the model's hand-derived gradients with jax.grad's"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `resflax --help`.")


def parse_flags(argv: list[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Return the flags, and the config overrides as text by key."""
    lists = {"shipped configs": shipped_configs(), "settings (KEY)": list(SETTINGS)}
    wrap = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="  ").fill
    parser = Parser(
        prog="resflax",
        usage="resflax [COMMAND] [--config=NAME] [--workdir=DIR] [--config.KEY=VALUE ...]",
        description=COMMANDS,
        epilog="\n\n".join(f"{title}:\n{wrap(', '.join(names))}" for title, names in lists.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("command", nargs="?", default="train", choices=["train", "gradcheck"], help=argparse.SUPPRESS)
    parser.add_argument("--config", default="quickstart", metavar="NAME", help="a file or a shipped config")
    parser.add_argument("--workdir", metavar="DIR", help="the run folder (default: runs/NAME-HASH)")
    for flag in dict.fromkeys(word.partition("=")[0] for word in argv if word.startswith("--config.")):
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    flags = parser.parse_args(argv)
    return flags, {key.removeprefix("--config."): text for key, text in vars(flags).items() if key.startswith("--")}


def run(argv: list[str]) -> None:
    flags, overrides = parse_flags(argv)
    allow_imports_from(Path.cwd())  # As `python -m` does, so that the console script is the same program.
    config = overridden(get_config(flags.config), overrides)
    if flags.command == "gradcheck":
        from resflax.commands import gradcheck

        gradcheck.main(config)
    else:
        from resflax.commands import train

        train.main(config, flags.workdir)


def main(argv: list[str] | None = None) -> int:
    try:
        run(sys.argv[1:] if argv is None else argv)
    except tuple(EXIT_STATUS) as error:
        print(f"resflax: {error}", file=sys.stderr)
        return EXIT_STATUS[type(error)]
    except KeyboardInterrupt:
        print("resflax: Interrupted.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
