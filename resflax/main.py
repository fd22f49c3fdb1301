"""The command line: flags in, one command out."""

import argparse
import errno
import io
import shlex
import sys
import traceback
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from resflax.cli.absl_flags import wants_tracebacks
from resflax.cli.flags import parse_flags
from resflax.config.loading import allow_imports_from, get_config, overridden
from resflax.config.studies import Plan, plan_study
from resflax.errors import DivergedError, GradientMismatchError, LostProcessError, OutageError, StoppedError, UserError
from resflax.runtime.streams import discard, print_if_open

if TYPE_CHECKING:
    from resflax.inference.classifier import Classifier
    from resflax.runs.saved_code import Permission

EXIT_STATUS = {
    OutageError: 69,
    UserError: 2,
    StoppedError: 75,
    DivergedError: 1,
    GradientMismatchError: 1,
    LostProcessError: 1,
}

# Each command checks its config and only then imports JAX, so that a mistake is answered at once.


def run_train(flags: argparse.Namespace) -> None:
    config = overridden(get_config(flags.config or "quickstart"), flags.overrides)
    if config.data.folds and config.data.fold is None:
        return run_plan(plan_study(config, {}), flags, ["resflax", f"--config={flags.config or 'quickstart'}"])
    from resflax.cli import train

    join_hosts(flags)
    train.main(config, Path(flags.config) if flags.config else None, flags.workdir)


def run_resume(flags: argparse.Namespace) -> None:
    from resflax.cli import train

    join_hosts(flags)
    train.resume(flags.workdir, permission_from(flags))


def run_gradcheck(flags: argparse.Namespace) -> None:
    config = overridden(get_config(flags.config or "quickstart"), flags.overrides)
    from resflax.cli import gradcheck

    gradcheck.main(config)


def run_study(flags: argparse.Namespace) -> None:
    name = flags.config or "quick"
    run_plan(plan_study(name, flags.overrides), flags, ["resflax", "study", f"--config={name}"])


def run_plan(plan: Plan, flags: argparse.Namespace, command: list[str]) -> None:
    from resflax.cli import study

    overrides = [f"--config.{key}={text}" for key, text in flags.overrides.items()]
    shard, argv = (flags.shard, flags.argv) if flags.command == "study" else ((0, 1), None)
    study.main(plan, flags.workdir, shard, shlex.join([*command, *overrides]), argv)


def run_report(flags: argparse.Namespace) -> None:
    from resflax.cli import report

    report.main(flags.workdir, permission_from(flags))


def run_compare(flags: argparse.Namespace) -> None:
    from resflax.cli import compare

    compare.main(flags.paths, flags.workdir)


def run_evaluate(flags: argparse.Namespace) -> None:
    from resflax.cli import evaluate

    evaluate.main(classifier_from(flags), flags.workdir, flags.data, flags.json)


def run_predict(flags: argparse.Namespace) -> None:
    from resflax.cli import predict

    predict.main(classifier_from(flags), flags.paths, flags.top_k, flags.jsonl)


def run_export(flags: argparse.Namespace) -> None:
    from resflax.cli import export

    export.main(classifier_from(flags), flags.output)


def join_hosts(flags: argparse.Namespace) -> None:
    from resflax import hardware
    from resflax.runtime import hosts

    hardware.prepare_process()
    hosts.join(flags.coordinator, flags.processes, flags.process_id)
    hardware.require_backend()


def permission_from(flags: argparse.Namespace) -> "Permission":
    from resflax.runs.saved_code import Permission

    return Permission(bool(flags.trust_code), flags.config)


def classifier_from(flags: argparse.Namespace) -> "Classifier":
    from resflax.inference.load import load_with

    return load_with(flags.workdir, flags.epoch, permission_from(flags))


COMMANDS = {
    "train": run_train,
    "resume": run_resume,
    "gradcheck": run_gradcheck,
    "study": run_study,
    "report": run_report,
    "compare": run_compare,
    "evaluate": run_evaluate,
    "predict": run_predict,
    "export": run_export,
}


def run(argv: list[str]) -> int:
    try:
        flags = parse_flags(argv)
        flags.argv = argv
        allow_imports_from(Path.cwd())  # As `python -m` does, so that the console script is the same program.
        COMMANDS[flags.command](flags)
        sys.stdout.flush()
    except tuple(EXIT_STATUS) as error:
        if wants_tracebacks():
            traceback.print_exc()
        print_if_open(f"resflax: {error}", sys.stderr)
        return next(status for kind, status in EXIT_STATUS.items() if isinstance(error, kind))
    except BrokenPipeError:  # As under `| head`.
        discard(sys.stdout)
        return 1
    except KeyboardInterrupt:
        print("resflax: Interrupted.", file=sys.stderr)
        return 1
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            print_if_open(f"resflax: Cannot write {error.filename or 'the output'}: {error.strerror}.", sys.stderr)
            discard(sys.stdout)
            return EXIT_STATUS[UserError]
        traceback.print_exc()
        return 1
    return 0


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Whatever the locale, a file's name comes out as it is on disk.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    warnings.filterwarnings("ignore", module="PIL")  # They name no file, and an image that matters is named.
    status = run(sys.argv[1:] if argv is None else argv)
    if hosts := sys.modules.get("resflax.runtime.hosts"):
        hosts.leave(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
