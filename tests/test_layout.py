"""The order of the package's parts, as docs/code.md gives it. Each imports only those below it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "resflax"
PARTS = (
    "main cli study experiment own_loop analysis inference runs training models data hardware runtime ops config errors"
).split()


def imports_of(part):
    """Every module that a part imports, at any depth of its code."""
    for file in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parts_used_by(part):
    return {name.split(".")[1] for name in imports_of(part) if name.startswith("resflax.")} - {part, "__version__"}


def test_every_part_has_its_place():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert found == {"__init__", *PARTS}


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_those_below_it(part):
    assert parts_used_by(part) <= {*PARTS[PARTS.index(part) + 1 :]}


def test_the_ops_stand_alone():
    assert parts_used_by("ops") == {"errors"}


def test_configs_need_no_jax():
    assert not {name.partition(".")[0] for name in imports_of("config")} & {"jax", "flax", "optax"}
