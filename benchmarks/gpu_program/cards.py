"""What XLA needs to know of a GPU to compile for it, from NVIDIA's data sheets and CUDA's table of limits."""

from typing import NamedTuple

KIB, MIB, GIB = 2**10, 2**20, 2**30


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    float32_units: int
    """In each multiprocessor, as are `threads` and `shared_memory`."""
    threads: int
    shared_memory: int
    boost_ghz: float
    memory: int
    gigabytes_per_second: int
    l2_cache: int

    def description(self) -> str:
        """Return the card as XLA's `GpuTargetConfigProto`, in text."""
        major, minor = self.capability
        features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
        reserved = KIB if major >= 8 else 0  # CUDA keeps this much of each block's shared memory.
        return f"""
            platform_name: "CUDA" device_description_str: "{self.name}" dnn_version_info {{ major: 9 minor: 23 }}
            gpu_device_info {{
              cuda_compute_capability {{ major: {major} minor: {minor} {features} }}
              core_count: {self.multiprocessors} fpus_per_core: {self.float32_units} clock_rate_ghz: {self.boost_ghz}
              device_memory_size: {self.memory} memory_bandwidth: {self.gigabytes_per_second * 10**9}
              l2_cache_size: {self.l2_cache}
              threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {self.threads}
              shared_memory_per_block: {48 * KIB} shared_memory_per_core: {self.shared_memory}
              shared_memory_per_block_optin: {self.shared_memory - reserved}
              registers_per_block_limit: 65536 registers_per_core_limit: 65536
              block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            }}"""


CARDS = {
    "h100": Card("NVIDIA H100 80GB HBM3", (9, 0), 132, 128, 2048, 228 * KIB, 1.98, 80 * GIB, 3352, 50 * MIB),
    "a100": Card("NVIDIA A100-SXM4-40GB", (8, 0), 108, 64, 2048, 164 * KIB, 1.41, 40 * GIB, 1555, 40 * MIB),
    "l4": Card("NVIDIA L4", (8, 9), 58, 128, 1536, 100 * KIB, 2.04, 24 * 10**9, 300, 48 * MIB),
    "t4": Card("Tesla T4", (7, 5), 40, 64, 1024, 64 * KIB, 1.59, 16 * 10**9, 320, 4 * MIB),
}
