"""`resflax train` and `resflax resume`."""

import sys
from pathlib import Path

from ml_collections import ConfigDict

from resflax.analysis.wording import balance_of, headline
from resflax.experiment import run_experiment
from resflax.runs.folder import Workdir
from resflax.runs.resuming import specify_saved
from resflax.runs.saved_code import Permission
from resflax.runs.spec import RunSpec, specify
from resflax.runtime import hosts
from resflax.runtime.signals import stop_on_signal
from resflax.runtime.streams import print_if_open
from resflax.training.class_metrics import is_uneven


def main(config: ConfigDict, config_file: Path | None, workdir: Workdir) -> None:
    train_and_print(specify(config, config_file=config_file), workdir)


def resume(workdir: str, permission: Permission) -> None:
    train_and_print(specify_saved(workdir, permission), workdir)


def train_and_print(spec: RunSpec, workdir: Workdir) -> None:
    result = run_experiment(spec, workdir, signals=stop_on_signal())
    if hosts.is_host0():
        print_if_open(headline(result.summary, result.workdir), sys.stdout)
        if is_uneven(spec.data.train.labels, spec.data.test.labels) and (line := balance_of(result.summary)):
            print_if_open(line, sys.stdout)
