"""One module for each way to train. Each has `prepare(case, batches, **options)`, which returns a `Runner`."""


def jax_peak_bytes() -> int | None:
    import jax

    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
