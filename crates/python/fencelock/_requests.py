"""What a handle asks the native module for, whether a thread or a task then waits for it.

The native request is made for each call, since a fork can replace the native classes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import _native
from ._lifecycle import Connection
from ._shared import Options, Time, enclosing


@dataclass(frozen=True)
class LockRequest:
    connection: Connection
    make: Callable[[], _native.LockRequest]
    is_of_several: bool = False

    def take(
        self, *, waits: bool, timeout: Time | None = None
    ) -> "_native.Call[_native.Hold | None]":
        return self.connection.client.take(self.make(), waits, timeout, enclosing())


@dataclass(frozen=True)
class JobRequest:
    connection: Connection
    make: Callable[[], _native.JobRequest]

    def start(self, *, waits: bool) -> "_native.Call[_native.Hold | _native._Skipped]":
        return self.connection.client.start(self.make(), waits, enclosing())


def mutex(connection: Connection, name: str, options: Options) -> LockRequest:
    values = _checked(options)
    return LockRequest(
        connection, lambda: _native.LockRequest.exclusive([name], values)
    )


def several(
    connection: Connection, names: Iterable[str], options: Options
) -> LockRequest:
    if isinstance(names, str):
        raise TypeError("give a list of names, or call mutex() for one")
    listed, values = list(names), _checked(options)
    return LockRequest(
        connection,
        lambda: _native.LockRequest.exclusive(listed, values),
        is_of_several=True,
    )


def read(connection: Connection, name: str, options: Options) -> LockRequest:
    values = _checked(options)
    return LockRequest(connection, lambda: _native.LockRequest.read(name, values))


def permit(
    connection: Connection, name: str, permits: int, options: Options
) -> LockRequest:
    values = _checked(options)
    return LockRequest(
        connection, lambda: _native.LockRequest.permit(name, permits, values)
    )


def candidate(
    connection: Connection, name: str, value: str, options: Options
) -> LockRequest:
    return mutex(connection, name, {**options, "label": value})


def cron(
    connection: Connection,
    name: str,
    expression: str,
    time_zone: str | None,
    deadline: Time | None,
    retries: int,
    options: Options,
) -> JobRequest:
    values = _checked(options)
    return JobRequest(
        connection,
        lambda: _native.JobRequest.cron(
            name, expression, time_zone, deadline, retries, values
        ),
    )


def once_per(
    connection: Connection,
    name: str,
    period: Time,
    offset: Time,
    tolerance: Time | None,
    retry_failed_runs: bool,
    options: Options,
) -> JobRequest:
    values = _checked(options)
    return JobRequest(
        connection,
        lambda: _native.JobRequest.once_per(
            name, period, offset, tolerance, retry_failed_runs, values
        ),
    )


def once(
    connection: Connection,
    key: str,
    remember_for: Time,
    retry_failed_runs: bool,
    options: Options,
) -> JobRequest:
    values = _checked(options)
    return JobRequest(
        connection,
        lambda: _native.JobRequest.once(key, remember_for, retry_failed_runs, values),
    )


def _checked(options: Options) -> tuple[object, ...]:
    """The values in the order in which `request.rs` reads them, which is that of `Options`."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(sorted(Options.__optional_keys__))
        advice = "; a wait's timeout goes to lock()" if "timeout" in unknown else ""
        raise TypeError(f"unknown option {min(unknown)!r}: use {known}{advice}")
    return tuple(map(options.get, Options.__annotations__))
