"""What the blocking calls and those of `aio` have in common."""

import asyncio
import logging
import os
import threading
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import TypeAlias, TypedDict

from . import _native
from ._errors import Error, InvalidInput, Lost

Time: TypeAlias = float | timedelta

log = logging.getLogger("fencelock")


class Options(TypedDict, total=False):
    """The keywords that every handle takes."""

    ttl: Time | None
    """How long the lock outlives a holder that dies or is cut off. The default is 30 s."""
    fixed_lease: Time | None
    """A ttl that is not renewed."""
    max_hold: Time | None
    """How long after its grant the lock is lost, however healthy its holder is."""
    max_waiters: int | None
    """Fails a call if this many of this process wait for the name already."""
    label: str | None
    """What `status` shows as the holder. The default is `host:pid`."""
    reentrant: bool
    """Gives a nested guard inside the lock's own `with` block, and no `AlreadyHeld`."""


def log_warnings() -> None:
    for warning in _native.take_warnings():
        log.warning("%s", warning)


# The open `with` blocks. A task or a thread inherits those of its creator, but is not inside them.
_blocks: ContextVar[tuple[tuple[object, _native.Hold], ...]] = ContextVar(
    "fencelock", default=()
)
os.register_at_fork(after_in_child=lambda: _blocks.set(()))


def _caller() -> object:
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or threading.get_ident()


def enclosing() -> list[_native.Hold]:
    return [hold for caller, hold in _blocks.get() if caller == _caller()]


class Held:
    """A lock that is held. It is renewed on a thread that needs no GIL."""

    def __init__(self, hold: _native.Hold, is_of_several: bool = False) -> None:
        self._hold = hold
        self._is_of_several = is_of_several

    @property
    def name(self) -> str:
        """The lock's name; with several, the first in byte order."""
        return self._hold.name

    @property
    def token(self) -> int:
        """The fencing token, which is greater than that of every earlier conflicting grant."""
        if self._is_of_several:
            raise InvalidInput(
                "each of these names has its own token; call token_of(name)"
            )
        return self._hold.token

    def token_of(self, name: str) -> int:
        """The fencing token of one of several names."""
        token = self._hold.token_of(name)
        if token is None:
            raise InvalidInput(f"this guard does not hold {name[:255]!r}")
        return token

    def is_held(self) -> bool:
        """Whether the lock is still held. This turns false before another can be granted it."""
        return self._hold.is_held()

    def check(self) -> None:
        """Raises `Lost` unless the lock is still held. Call it just before a side effect."""
        self._hold.check()

    @property
    def ttl(self) -> float:
        """The ttl that the server really granted, in seconds."""
        return self._hold.ttl()

    def time_left(self) -> float:
        """How many seconds the lock stays held if the server is not heard from again."""
        return self._hold.time_left()

    def lease_left(self) -> float:
        """How many seconds the lease lasts unless it is renewed or extended."""
        return self._hold.lease_left()

    def __repr__(self) -> str:
        state = "held" if self.is_held() else "not held"
        return f"<{type(self).__name__} of {self.name!r}, {state}>"

    def _enter_block(self) -> None:
        _blocks.set((*_blocks.get(), (_caller(), self._hold)))

    def _leave_block(self) -> None:
        _blocks.set(tuple(it for it in _blocks.get() if it[1] is not self._hold))


class Run(Held):
    """What a job's work is given."""

    scheduled_for: datetime
    """The occurrence, or the start of the period, that this run is for, in UTC."""
    attempt: int
    """1, or more for a retry."""
    missed: int
    """How many runs before this one never started."""

    def __init__(self, hold: _native.Hold) -> None:
        super().__init__(hold)
        assert hold.run is not None
        self.scheduled_for, self.attempt, self.missed = hold.run


def ends_block(failure: Error, raised: BaseException | None) -> bool:
    """Whether a release's failure is raised as its block ends.

    Work that finished under the lock keeps its result though the server could not be told, and
    nothing hides a request to stop.
    """
    is_stopping = raised is not None and not isinstance(raised, Exception)
    return (
        isinstance(failure, Lost) and not is_stopping and not isinstance(raised, Lost)
    )
