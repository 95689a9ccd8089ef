"""The handles: what to lock, and how to wait for it. They are cheap, and threads can share them."""

import time
from collections.abc import Callable
from typing import TypeVar

from . import _requests
from ._errors import Lost, Transient
from ._guard import Guard, blocking, wait
from ._lifecycle import Connection
from ._requests import LockRequest
from ._shared import Options, Time, log
from ._values import Leader

T = TypeVar("T")


def _take(request: LockRequest, timeout: Time | None) -> Guard:
    hold = wait(request.take(waits=True, timeout=timeout))
    assert hold is not None
    return Guard(hold, request.is_of_several)


def _try_take(request: LockRequest) -> Guard | None:
    hold = wait(request.take(waits=False))
    return hold and Guard(hold, request.is_of_several)


class Mutex:
    """A lock with one holder at a time."""

    def __init__(self, request: LockRequest) -> None:
        self._request = request

    def lock(self, timeout: Time | None = None) -> Guard:
        """Waits for the lock. After `timeout` it raises `TimedOut`, or why the server failed."""
        return _take(self._request, timeout)

    def try_lock(self) -> Guard | None:
        """Takes the lock, or gives `None` if another holds it or waits for it."""
        return _try_take(self._request)


class RwLock:
    """A lock for many readers or one writer."""

    def __init__(self, connection: Connection, name: str, options: Options) -> None:
        self._read = _requests.read(connection, name, options)
        self._write = _requests.mutex(connection, name, options)

    def read(self, timeout: Time | None = None) -> Guard:
        """Waits for a read lock, as `Mutex.lock` does."""
        return _take(self._read, timeout)

    def try_read(self) -> Guard | None:
        """Takes a read lock, or gives `None`."""
        return _try_take(self._read)

    def write(self, timeout: Time | None = None) -> Guard:
        """Waits for the write lock, which is the mutex of the same name."""
        return _take(self._write, timeout)

    def try_write(self) -> Guard | None:
        """Takes the write lock, or gives `None`."""
        return _try_take(self._write)


class Semaphore:
    """A lock for a number of holders."""

    def __init__(self, request: LockRequest) -> None:
        self._request = request

    def acquire(self, timeout: Time | None = None) -> Guard:
        """Waits for a permit, as `Mutex.lock` does."""
        return _take(self._request, timeout)

    def try_acquire(self) -> Guard | None:
        """Takes a permit, or gives `None`."""
        return _try_take(self._request)


class Election:
    """One leader among many candidates. To lead is to hold the mutex of the same name."""

    def __init__(self, connection: Connection, name: str, options: Options) -> None:
        self._connection = connection
        self._name = name
        self._options = options

    def campaign(self, value: str, timeout: Time | None = None) -> Guard:
        """Waits to lead, with a `value` that others can read. Release the guard to resign."""
        return _take(self._candidate(value), timeout)

    def try_campaign(self, value: str) -> Guard | None:
        """Leads if nobody else leads or waits to."""
        return _try_take(self._candidate(value))

    def leader(self) -> Leader | None:
        """Asks the server who leads."""
        leader = wait(self._connection.client.leader(self._name))
        return leader and Leader(*leader)

    def is_leader(self) -> bool:
        """Whether these locks lead now. It asks no server."""
        return self._connection.client.is_leader(self._name)

    def lead(self, value: str, task: Callable[[Guard], T]) -> T:
        """Runs `task` whenever this process leads, until it returns while still leading.

        The task must return once its guard is no longer held. Outages are waited out.
        """
        task = blocking(task)
        while True:
            try:
                guard = self.campaign(value)
            except Transient as error:
                log.warning("campaign failed; trying again: %s", error)
                time.sleep(1)
                continue
            try:
                with guard:
                    return task(guard)
            except Lost as lost:
                if lost.name != self._name:
                    raise

    def _candidate(self, value: str) -> LockRequest:
        return _requests.candidate(self._connection, self._name, value, self._options)
