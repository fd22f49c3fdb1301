"""The counting behind `benchmarks.gpu_program`. `.ci/run` runs the real thing, which needs the `cuda` extra."""

from unittest import mock

from benchmarks.gpu_program import host, thunks
from benchmarks.gpu_program.budgets import Budget, faults
from resflax import experiment

PROGRAM = """%cast (p: f32[1000]) -> bf16[100] {
  %p = f32[1000]{0} parameter(0)
  %s = f32[100]{0} slice(%p), slice={[0:100]}
  ROOT %c = bf16[100]{0} convert(%s)
}
%product (q: bf16[100]) -> (f32[10], f32[5]) {
  %q = bf16[100]{0} parameter(0)
  ROOT %d = f32[10]{0} dot(%q, %q)
}
ENTRY %main (x: f32[1000]) -> f32[10] {
  %x = f32[1000]{0} parameter(0)
  %a = bf16[100]{0} fusion(%x), kind=kLoop, calls=%cast
  %b = (f32[10]{0}, f32[5]{0}) fusion(%a), kind=kCustom, calls=%product
  %counted = (f32[5]{0}) while(%b#1), backend_config={"known_trip_count":{"n":"3"}}
  %open = (f32[5]{0}) while(%b#1)
  %inner = f32[5]{0} copy(%b#1)
  ROOT %sum = f32[10]{0} all-reduce-start(%b#0)
}
"""
SEQUENCE = """000: kCommandBuffer [source]
    001: kCustomKernel [source]
    002: kCustomKernel [sink]
003: kWhile [prev=000]
condition:
  body:
    000: kCommandBuffer [source]
        005: kCopy [source]
004: kWhile [prev=003]
006: kAllReduceStart [sink]
"""
NAMES = ("a", "b", "counted", "open", "inner", "sum")
METADATA = "".join(f'profile_annotation: "{name}"\n thunk_id: {number}\n' for number, name in enumerate(NAMES, 1))


def test_a_loop_counts_each_turn_and_waits_if_its_length_is_unknown():
    counts = thunks.count(SEQUENCE, METADATA, PROGRAM, examples=7)
    assert [counts[key] for key in ("kernels", "graphs", "loops", "host_waits")] == [5, 4, 2, 1]
    assert counts["bytes_outside_products"] == (400 + 200) + 3 * (20 + 20)
    assert counts["bytes"] - counts["bytes_outside_products"] == 200 + 60
    assert (counts["collectives"], counts["collective_bytes"]) == ({"all-reduce": 1}, 40)
    found = " ".join(faults(counts | {"peak_bytes": 2, "memory": 1}, Budget("any", 1, kernels=4)))
    for fault in ("waits for the host", "2 loops", "needs", "5 kernels", "1 collectives"):
        assert fault in found


def test_the_host_waits_once_in_a_hundred_steps_and_a_further_read_is_seen():
    def reading(task, state, chunk, steps, real=experiment.take_steps):
        half = len(steps) // 2 + 1
        state = real(task, state, chunk, steps[:half])
        float(state.metric_sums["loss"])
        return real(task, state, chunk, steps[half:])

    assert host.host_waits.__wrapped__(100) == 0
    with mock.patch.object(experiment, "take_steps", reading):
        assert host.host_waits.__wrapped__(100) == 0.01
