import platform
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np, psutil
from resflax.runtime.heap import HEAP
HEAP.keep_freed_memory()
HEAP.trim_if_grown()
np.ones(2**29, np.uint8)
kept = psutil.Process().memory_info().rss
HEAP.trim_if_grown()
print(kept >> 20, psutil.Process().memory_info().rss >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It needs glibc.")
def test_freed_memory_is_kept_until_the_process_has_grown():
    kept, trimmed = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert trimmed < 256 < 512 < kept
