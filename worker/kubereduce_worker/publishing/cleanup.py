"""The clean-up task: after success, or for a job that was deleted or interrupted at any stage."""

from contextlib import suppress

from pydantic import ValidationError

from kubereduce_worker.attempt.attempt import Attempt
from kubereduce_worker.attempt.scratch import TMP
from kubereduce_worker.errors import ScratchDamaged
from kubereduce_worker.publishing.existing import existing_names
from kubereduce_worker.publishing.journal import Journal
from kubereduce_worker.publishing.markers import JOURNAL, OWNER, Claim, read_owner, remove_if_empty
from kubereduce_worker.publishing.publish import carry_out, is_published, refuse_in_sandbox
from kubereduce_worker.storage import join


def run_cleanup(attempt: Attempt) -> None:
    refuse_in_sandbox(attempt)
    store, root, claim = attempt.store, attempt.scratch.root, Claim(attempt)
    if claim.is_ours and not is_published(attempt):
        # With no journal, nothing was changed. With a part lost, nothing can be finished, and `_SUCCESS` stays away.
        with suppress(FileNotFoundError, ValidationError, ScratchDamaged):
            journal = Journal.model_validate_json(store.read(join(root, JOURNAL)))
            carry_out(attempt, journal, existing_names(attempt, may_exist=True))
    owner = read_owner(join(root, OWNER), store)
    claim.check_lease()
    store.delete([join(root, OWNER)])  # first, so that a stale publisher gives back a claim that it takes later
    claim.withdraw()
    store.delete_tree(root)
    remove_if_empty(join(attempt.job.spec.output.path, TMP), *(owner.new_folders if owner else ()))
