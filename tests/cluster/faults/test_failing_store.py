from itertools import cycle

import pytest

from tests.support.faults import reasons
from tests.support.proxy import FAULTS, FaultyProxy


def test_a_corrupt_and_a_missing_shuffle_object_are_made_again(scene):
    held = scene.gate.hold("map-5")
    job = scene.start()
    held.wait()
    corrupt, missing, *_ = (key for key in scene.bucket.keys("job-out/_tmp") if "/map/" in key)
    data = bytearray(scene.bucket.read(corrupt))
    data[len(data) // 2] ^= 0xFF
    scene.bucket.write(corrupt, bytes(data))
    scene.bucket.store.fs.rm_file(f"{scene.bucket.name}/{missing}")
    held.release()

    assert set(reasons(scene.finish(job))) == {"ScratchDamaged"}
    assert [len(scene.gate.attempts(f"map-{index}")) for index in range(3)] == [2, 2, 1]


def test_an_input_that_is_replaced_in_mid_job_fails_it_by_name(scene):
    held = scene.gate.hold("map-1")
    job = scene.start()
    held.wait()
    scene.write_input(seed=1)
    held.release()
    failed = job.wait("Failed").condition("Failed")
    assert failed.reason == "BadInput"
    assert "in/words.txt" in failed.message
    assert not job.parts()


@pytest.mark.soak
def test_an_outage_is_named_and_uses_no_attempt(scene, cluster):
    held = scene.gate.hold("map-2")
    job = scene.start(maxAttempts=1)
    held.wait()
    with cluster.store_stopped():
        held.release()
        status = job.wait_for(lambda status: status.failures, "the outage to show", timeout=200)
        assert (status.phase, reasons(status)) == ("Running", ["StorageUnavailable"])
    scene.finish(job)
    assert len(scene.gate.attempts("map-1")) == 1


@pytest.mark.soak
def test_throttling_resets_and_short_reads_change_nothing(scene, cluster):
    """Every third request is spoiled. Reads get each fault in turn, since only they have a body to cut."""
    of_reads, of_writes = cycle(FAULTS), cycle(["throttle", "error", "lose_answer"])
    with FaultyProxy(cluster.store.endpoint, cluster.host) as proxy:
        proxy.choose = lambda method, _: (
            None if len(proxy.requests) % 3 else next(of_reads if method == "GET" else of_writes)
        )
        scene.finish(scene.start(storage={"endpoint": proxy.endpoint}, maxAttempts=1))
    assert set(proxy.injected) == set(FAULTS)
