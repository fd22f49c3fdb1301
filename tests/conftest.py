import functools
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

from resflax import hardware
from resflax.config import release
from resflax.training import task

# Many tests ask for equal bits, which a GPU gives only with this.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true".strip()
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")  # For a GPU, where float32 is otherwise rounded.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Use a cache of our own, and send any request that is not for loopback to a closed port on loopback."""
    os.environ["RESFLAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.update(HF_HOME=str(tmp_path_factory.mktemp("hub")), HF_ENDPOINT="http://127.0.0.1:9")
    os.environ.update(HF_HUB_ETAG_TIMEOUT="10", HF_HUB_DOWNLOAD_TIMEOUT="10")
    os.environ.update(http_proxy="http://127.0.0.1:9", https_proxy="http://127.0.0.1:9", no_proxy="127.0.0.1")
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))
    hardware.prepare_process()
    # A test that wants several devices asks for them.
    task.Devices = functools.partial(task.Devices, jax.devices()[:1])
    # In a fork, the edits to resflax would keep the released folders among the fixtures from resuming.
    release.MANIFEST = tmp_path_factory.mktemp("release") / "release.json"
    release.MANIFEST.write_text(release.manifest())


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
