"""Two pieces of code share a fingerprint only if they do the same, wherever and whenever they were loaded."""

import functools
import importlib
import itertools
import linecache
import sys
import textwrap

import jax
import numpy as np
import optax
import pytest

from resflax.config.fingerprint import fingerprint

CELLS = itertools.count()
IMPORTS = "import functools, dataclasses, jax, optax, numpy as np, flax.linen as nn\n"


def from_cell(source, with_source=True):
    """Run `source` as a notebook would, and return the fingerprint of its `code`."""
    name, source, scope = f"<cell {next(CELLS)}>", IMPORTS + textwrap.dedent(source), {"__name__": "__main__"}
    if with_source:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)
    return fingerprint(scope["code"]).digest


EDITS = {
    "a constant": "def code(x): return x * {}",
    "a default": "def code(x, k={}): return x * k",
    "a keyword default": "def code(x, *, k={}): return x * k",
    "a global": "K = {}\ndef code(x): return x * K",
    "a helper": "def helper(x): return x * {}\ndef code(x): return helper(x)",
    "a helper in a comprehension": "def helper(x): return x * {}\ndef code(xs): return [helper(x) for x in xs]",
    "a closure": "code = (lambda k: lambda x: x * k)({})",
    "one of two lambdas on a line": "code = [None, lambda x: x + x, lambda x: x * x][{}]",
    "an entry of a large array": "A = np.zeros(10**5); A[777] = {}\ndef code(x): return x * A",
    "a JAX array": "A = jax.numpy.full(3, {})\ndef code(x): return x * A",
    "a key": "KEY = jax.random.key({})\ndef code(): return KEY",
    "a nested dict": "D = dict(a=dict(b=[{}]))\ndef code(): return D",
    "a partial": "code = functools.partial(lambda x, k: x * k, k={})",
    "a jitted helper": "@jax.jit\ndef helper(x): return x * {}\ndef code(x): return helper(x)",
    "a custom backward": "code = jax.custom_vjp(lambda x: x)\ncode.defvjp(lambda x: (x, None), lambda _, g: (g * {},))",
    "an Optax schedule": "code = optax.linear_schedule(1, 0, {})",
    "an Optax optimiser": "TX = optax.adam(0.1, b1=0.{})\ndef code(learning_rate): return TX",
    "a library function": "F = [None, jax.nn.relu, jax.nn.gelu][{}]\ndef code(x): return F(x)",
    "a module's method": "class code(nn.Module):\n  @nn.compact\n  def __call__(self, x): return x * {}",
    "a module's field": "class code(nn.Module):\n  k: int = {}\n  def __call__(self, x): return x * self.k",
    "a module's setup": "class code(nn.Module):\n  def setup(self): self.k = {}",
    "a module's instance": "class M(nn.Module):\n  k: int\ncode = M({})",
    "a library's module": "code = nn.Sequential([nn.Dense({})])",
    "a base class": "class Base:\n  def f(self): return {}\nclass code(Base): pass",
    "a property": "class code:\n  @property\n  def f(self): return {}",
    "a static method": "class code:\n  @staticmethod\n  def f(): return {}",
    "an attribute": "class C:\n  def __call__(self): return self.k\ncode = C(); code.k = {}",
    "a bound method": "@dataclasses.dataclass\nclass C:\n  k: int\n  def f(self): return self.k\ncode = C({}).f",
    "a recursive function": "def code(n): return code(n - {}) if n else 0",
    "a name that is looked up": "K = {}\ndef code(): return globals()['K']",
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("with_source", [True, False], ids=["cell", "no source"])
def test_an_edit_changes_it_and_running_the_cell_again_does_not(source, with_source):
    first, again, edited = (from_cell(source.format(value), with_source) for value in (1, 1, 2))
    assert first == again != edited


def test_comments_layout_and_unrelated_names_do_not_count():
    assert from_cell("def code(x): return x * 2") == from_cell("other = 5\n\ndef code(x):\n  # Twice.\n  return (x*2)")


def test_the_same_function_seen_earlier_with_no_source_does_not_count():
    from_cell("def code(x): return x * 17", with_source=False)
    assert from_cell("def code(x): return x * 17") == from_cell("\ndef code(x): return x * 17")


def test_it_is_the_same_under_every_version_of_python_and_jax():
    """A change here would keep users' runs from resuming."""
    source = """
        TABLE, RATE = np.arange(3.0), functools.partial(optax.lion, b1=0.5)

        @jax.jit
        def helper(x):
            return [jax.nn.relu(x + i) for i in range(2)]

        class code(nn.Module):
            width: int = 3

            @nn.compact
            def __call__(self, x, train):
                return nn.Dense(self.width, name=f"{RATE}")(helper(x)[0] * TABLE)
    """
    assert from_cell(source)[:16] == "086f43037d7960f7"


def test_a_librarys_function_counts_by_its_name_alone(monkeypatch):
    code = functools.partial(optax.lion, b1=np.float32(0.5))
    before = fingerprint(code)
    monkeypatch.setattr(optax.lion, "__code__", (lambda learning_rate, b1: None).__code__)
    assert fingerprint(code) == before


def test_using_a_jitted_function_does_not_change_it():
    code = jax.jit(lambda x: x + 1)
    before = fingerprint(code)
    code(1.0)
    assert fingerprint(code) == before


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "mine/__init__.py": "",
        "mine/blocks.py": "import sizes\ndef block():\n    from . import late\n    return sizes.WIDTH + late.f() + 1\n",
        "mine/late.py": "def f():\n    return 1\n",
        "mine/unused.py": "X = 1\n",
        "sizes.py": "WIDTH = 1\n",
    }
    (tmp_path / "mine").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    forget()


def forget():
    for name in ("mine", "mine.blocks", "mine.late", "sizes"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("edited", ["mine/blocks.py", "mine/late.py", "sizes.py", "mine/unused.py"])
def test_it_covers_what_a_module_imports_as_that_was_loaded(project, edited):
    before = fingerprint(importlib.import_module("mine.blocks").block)
    (project / edited).write_text((project / edited).read_text().replace("1\n", "200\n"))
    assert fingerprint(importlib.import_module("mine.blocks").block).digest == before.digest
    forget()
    assert (fingerprint(importlib.import_module("mine.blocks").block) == before) == (edited == "mine/unused.py")
