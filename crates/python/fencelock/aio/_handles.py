"""The handles: what to lock, and how to wait for it. They are cheap, and tasks can share them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .. import _requests
from .._errors import Lost, Transient
from .._lifecycle import Connection
from .._requests import LockRequest
from .._shared import Options, Time, log
from .._values import Leader
from ._calls import wait
from ._guard import Acquiring, Guard

T = TypeVar("T")


async def _take(request: LockRequest, timeout: Time | None) -> Guard:
    hold = await wait(request.take(waits=True, timeout=timeout))
    assert hold is not None
    return Guard(hold, request.is_of_several)


async def _try_take(request: LockRequest) -> Guard | None:
    hold = await wait(request.take(waits=False))
    return hold and Guard(hold, request.is_of_several)


class Mutex:
    """A lock with one holder at a time."""

    def __init__(self, request: LockRequest) -> None:
        self._request = request

    def lock(self, timeout: Time | None = None) -> Acquiring:
        """Waits for the lock. After `timeout` it raises `TimedOut`, or why the server failed."""
        return Acquiring(_take(self._request, timeout))

    async def try_lock(self) -> Guard | None:
        """Takes the lock, or gives `None` if another holds it or waits for it."""
        return await _try_take(self._request)


class RwLock:
    """A lock for many readers or one writer."""

    def __init__(self, connection: Connection, name: str, options: Options) -> None:
        self._read = _requests.read(connection, name, options)
        self._write = _requests.mutex(connection, name, options)

    def read(self, timeout: Time | None = None) -> Acquiring:
        """Waits for a read lock, as `Mutex.lock` does."""
        return Acquiring(_take(self._read, timeout))

    async def try_read(self) -> Guard | None:
        """Takes a read lock, or gives `None`."""
        return await _try_take(self._read)

    def write(self, timeout: Time | None = None) -> Acquiring:
        """Waits for the write lock, which is the mutex of the same name."""
        return Acquiring(_take(self._write, timeout))

    async def try_write(self) -> Guard | None:
        """Takes the write lock, or gives `None`."""
        return await _try_take(self._write)


class Semaphore:
    """A lock for a number of holders."""

    def __init__(self, request: LockRequest) -> None:
        self._request = request

    def acquire(self, timeout: Time | None = None) -> Acquiring:
        """Waits for a permit, as `Mutex.lock` does."""
        return Acquiring(_take(self._request, timeout))

    async def try_acquire(self) -> Guard | None:
        """Takes a permit, or gives `None`."""
        return await _try_take(self._request)


class Election:
    """One leader among many candidates. To lead is to hold the mutex of the same name."""

    def __init__(self, connection: Connection, name: str, options: Options) -> None:
        self._connection = connection
        self._name = name
        self._options = options

    def campaign(self, value: str, timeout: Time | None = None) -> Acquiring:
        """Waits to lead, with a `value` that others can read. Release the guard to resign."""
        return Acquiring(_take(self._candidate(value), timeout))

    async def try_campaign(self, value: str) -> Guard | None:
        """Leads if nobody else leads or waits to."""
        return await _try_take(self._candidate(value))

    async def leader(self) -> Leader | None:
        """Asks the server who leads."""
        leader = await wait(self._connection.client.leader(self._name))
        return leader and Leader(*leader)

    def is_leader(self) -> bool:
        """Whether these locks lead now. It asks no server."""
        return self._connection.client.is_leader(self._name)

    async def lead(self, value: str, task: Callable[[Guard], Awaitable[T]]) -> T:
        """Runs `task` whenever this process leads, until it returns while still leading.

        A loss cancels the task, and the next term starts it afresh. Outages are waited out.
        """
        while True:
            try:
                guard = await self.campaign(value)
            except Transient as error:
                log.warning("campaign failed; trying again: %s", error)
                await asyncio.sleep(1)
                continue
            try:
                async with guard:
                    return await task(guard)
            except Lost as lost:
                if lost.name != self._name:
                    raise

    def _candidate(self, value: str) -> LockRequest:
        return _requests.candidate(self._connection, self._name, value, self._options)
