"""Work that one rank does for all."""

from collections.abc import Callable
from typing import Any

from mmengine.dist import broadcast_object_list, is_main_process

from mmuda.distributed import wait_for_all
from mmuda.errors import UserError


def on_main_rank[Outcome](work: Callable[[], Outcome]) -> Outcome:
    """The other ranks wait, however long it takes, and share its result or its refusal."""
    wait_for_all()
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome[0] = work()
        except UserError as error:
            outcome[0] = error
    wait_for_all()
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
