"""After a job is deleted: stops its pods, then has a one-off pod remove its scratch.

There is no finalizer, so a deletion never waits for the operator, and an uninstall leaves nothing stuck.
"""

import asyncio
import logging
import time

import tenacity

from kubereduce_api.spec import Code
from kubereduce_api.status import JobStatus, Phase, from_timestamp
from kubereduce_api.tasks import Job
from kubereduce_operator.jobs.fleet import Fleet, create_pod
from kubereduce_operator.jobs.resource import JobResource
from kubereduce_operator.jobs.services import Services
from kubereduce_operator.kube.client import ApiError, Kube, Object, pods_path
from kubereduce_operator.pods.building import PodBuilder
from kubereduce_operator.pods.diagnosis import State, diagnose, diagnose_refusal, worker_state
from kubereduce_operator.scheduler import pod_size

log = logging.getLogger(__name__)

SCRATCH_IS_LEFT = "Scratch is left for `kubereduce clean`: %s"

_STOP_SECONDS = 45
"""A pod on a node that is cut off does not go away. By this time its worker has long lost its lease."""
_START_SECONDS = 120
_PATIENCE_SECONDS = 3600


async def clean_up(resource: JobResource, fleet: Fleet, services: Services) -> None:
    await fleet.delete(fleet.pods.values())
    job, status, settings = resource.job, resource.status, services.settings
    if job is None or status.ledger is None or not _may_have_scratch(status, fleet):
        return
    deadline = time.monotonic() + _STOP_SECONDS
    while fleet.unfinished and time.monotonic() < deadline:  # noqa: ASYNC110 (rare, and soon over)
        await asyncio.sleep(0.2)
    builder = PodBuilder(job, status.ledger.image or settings.worker_image, settings)
    await _create(services.kube, builder.cleanup(pod_size(job.spec.map, services.scheduling), _essentials(job)))


async def tend(kube: Kube, pod: Object) -> None:
    """Removes a clean-up pod that has done what it can. It has no owner to do that."""
    metadata, diagnosis = pod["metadata"], diagnose(pod)
    patience = _START_SECONDS if diagnosis.state is State.STUCK else _PATIENCE_SECONDS
    is_late = time.time() - from_timestamp(metadata["creationTimestamp"]) > patience
    if "deletionTimestamp" in metadata or not (diagnosis.state is State.ENDED or is_late):
        return
    if worker_state(pod).get("terminated", {}).get("exitCode") != 0:
        about = {"namespace": metadata["namespace"], "pod": metadata["name"]}
        log.warning(SCRATCH_IS_LEFT, diagnosis.message, extra=about)
    await kube.delete(pods_path(metadata["namespace"], metadata["name"]), metadata["uid"])


def _may_have_scratch(status: JobStatus, fleet: Fleet) -> bool:
    has_worked = status.phase is Phase.RUNNING or bool(status.stages) or any(each.task for each in status.failures)
    return status.phase is not Phase.SUCCEEDED and (has_worked or fleet.has_run)


def _essentials(job: Job) -> str:
    """The job travels in an annotation, so this leaves out what is large and is not needed."""
    unused = {"code": Code(inline="pass"), "params": {}, "files": {}, "requirements": [], "pod_template": None}
    return job.model_copy(update={"spec": job.spec.model_copy(update=unused)}).model_dump_json(exclude_defaults=True)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ApiError) and (error.is_transient or diagnose_refusal(error).state is State.NO_QUOTA)


@tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    wait=tenacity.wait_exponential(max=30),
    stop=tenacity.stop_after_delay(_PATIENCE_SECONDS),
    reraise=True,
)
async def _create(kube: Kube, pod: Object) -> None:
    await create_pod(kube, pod)
