"""Work that one of many replicas does."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from .. import _native
from .._errors import Closed
from .._requests import JobRequest
from .._shared import Run, log
from .._values import Outcome
from ._calls import wait
from ._guard import Guard

T = TypeVar("T")


class Once:
    """Work that runs at most once for its key."""

    def __init__(self, request: JobRequest) -> None:
        self._request = request

    async def run(self, work: Callable[[Run], Awaitable[T]]) -> Outcome[T]:
        """Calls `work` under the job's lock if it is due. An exception counts as a failed run."""
        started = await wait(self._request.start(waits=False))
        if not isinstance(started, _native.Hold):
            return Outcome(started)
        async with Guard(started):
            return Outcome("ran", await work(Run(started)))


class Job(Once):
    """A job that one of many replicas runs at each time of a schedule, or once in each period."""

    async def serve(self, work: Callable[[Run], Awaitable[object]]) -> None:
        """Takes part in running the job until the locks are closed and a run in progress has ended.

        Call it on every replica. A failed run is logged, and an outage is waited out.
        """
        while True:
            try:
                hold = await wait(self._request.start(waits=True))
            except Closed:
                return
            assert isinstance(hold, _native.Hold)
            try:
                async with Guard(hold):
                    await work(Run(hold))
            except Exception:
                log.exception("the run of job %r failed", hold.name)
