"""Connecting, and the source of handles."""

import builtins
from collections.abc import Iterable
from typing import Self, Unpack

from .. import _native, _requests, _values
from .._lifecycle import Connection
from .._shared import Options, Time
from .._values import Holder, JobStatus, Status
from ._calls import wait
from ._handles import Election, Mutex, RwLock, Semaphore
from ._jobs import Job, Once


class Locks:
    """A client of one lock server. Make one and share it; after a fork it connects afresh.

    A name is 1 to 255 bytes of UTF-8. Every handle takes the keywords of `Options`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def mutex(self, name: str, **options: Unpack[Options]) -> Mutex:
        """A lock with one holder at a time."""
        return Mutex(_requests.mutex(self._connection, name, options))

    def all(self, names: Iterable[str], **options: Unpack[Options]) -> Mutex:
        """The mutexes of several names as one: all are taken or none. Its guard has `token_of`."""
        return Mutex(_requests.several(self._connection, names, options))

    def rwlock(self, name: str, **options: Unpack[Options]) -> RwLock:
        """A lock for many readers or one writer."""
        return RwLock(self._connection, name, options)

    def semaphore(
        self, name: str, permits: int, **options: Unpack[Options]
    ) -> Semaphore:
        """A lock for up to `permits` holders."""
        return Semaphore(_requests.permit(self._connection, name, permits, options))

    def election(self, name: str, **options: Unpack[Options]) -> Election:
        """An election of one leader."""
        return Election(self._connection, name, options)

    def cron(
        self,
        name: str,
        expression: str,
        *,
        time_zone: str | None = None,
        deadline: Time | None = None,
        retries: int = 0,
        **options: Unpack[Options],
    ) -> Job:
        """A job that runs at the times of a cron expression, in an IANA zone or else in UTC.

        An occurrence that cannot start within `deadline` is skipped. A failed run is repeated up
        to `retries` times.
        """
        return Job(
            _requests.cron(
                self._connection,
                name,
                expression,
                time_zone,
                deadline,
                retries,
                options,
            )
        )

    def once_per(
        self,
        name: str,
        period: Time,
        *,
        offset: Time = 0,
        tolerance: Time | None = None,
        retry_failed_runs: bool = False,
        **options: Unpack[Options],
    ) -> Job:
        """A job that runs once in each `period`, counted from the Unix epoch plus `offset`."""
        return Job(
            _requests.once_per(
                self._connection,
                name,
                period,
                offset,
                tolerance,
                retry_failed_runs,
                options,
            )
        )

    def once(
        self,
        key: str,
        remember_for: Time,
        *,
        retry_failed_runs: bool = False,
        **options: Unpack[Options],
    ) -> Once:
        """Work that runs at most once for `key`, as for a webhook that is delivered twice."""
        return Once(
            _requests.once(
                self._connection, key, remember_for, retry_failed_runs, options
            )
        )

    async def status(self, name: str) -> Status:
        """Who holds `name`."""
        return _values.status(await wait(self._connection.client.status(name)))

    async def list(self, prefix: str = "") -> builtins.list[Status]:
        """The held locks whose names start with `prefix`."""
        return [
            _values.status(row)
            for row in await wait(self._connection.client.list(prefix))
        ]

    async def force_release(
        self, name: str, token: int | None = None
    ) -> builtins.list[Holder]:
        """Takes `name` away from the holder with this token, or from all, and gives who they were."""
        return [
            Holder(*row)
            for row in await wait(self._connection.client.force_release(name, token))
        ]

    async def jobs(self) -> builtins.list[JobStatus]:
        """Each scheduled job, with its last run and its next."""
        return [_values.job(row) for row in await wait(self._connection.client.jobs())]

    async def forget_job(self, name: str) -> None:
        """Takes a job that has been retired out of `jobs`."""
        await wait(self._connection.client.forget_job(name))

    async def ping(self) -> None:
        """Raises unless the server can grant locks now."""
        await wait(self._connection.client.ping())

    async def close(self) -> None:
        """Fails waiters and later calls, ends `serve`, and waits up to 5 s for the guards.

        It releases no lock, since work may be running under it.
        """
        await wait(self._connection.client.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def connect(url: str, *, also_url: str | None = None) -> Locks:
    """Connects to the server at `url`, whose scheme picks the backend.

    During a move to another server, give that as `also_url`, and each lock is taken on both.
    """
    return Locks(
        Connection(await wait(_native.Client.connect(url, also_url)), url, also_url)
    )


def connect_lazy(url: str, *, also_url: str | None = None) -> Locks:
    """As `connect`, for a program that may start before its server: the first call connects."""
    return Locks(Connection(_native.Client.connect_lazy(url, also_url), url, also_url))


def in_memory() -> Locks:
    """Locks that exist only inside this object, for tests. `InMemory` has controls too."""
    return Locks(Connection(_native.Memory().client()))
