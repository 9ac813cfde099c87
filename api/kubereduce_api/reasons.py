"""Why an attempt or a job failed. The scheduler's retry policy is keyed on these."""

from enum import StrEnum


class Reason(StrEnum):
    USER_ERROR = "UserError"
    CRASHED = "Crashed"
    TASK_TIMEOUT = "TaskTimeout"
    BAD_INPUT = "BadInput"
    INVALID_JOB = "InvalidJob"
    OUTPUT_EXISTS = "OutputExists"
    STORAGE_DENIED = "StorageDenied"
    WORKER_LOST = "WorkerLost"
    STORAGE_UNAVAILABLE = "StorageUnavailable"
    SCRATCH_DAMAGED = "ScratchDamaged"
    OUT_OF_MEMORY = "OutOfMemory"
    OUT_OF_DISK = "OutOfDisk"
    POD_CANNOT_START = "PodCannotStart"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
