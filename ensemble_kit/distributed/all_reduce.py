"""Adds up an array over all workers, on Dask's own connections and under the cluster's TLS settings.

Workers swap their sums in pairs, then pairs of pairs, and so on (recursive doubling). Partners add the same
two arrays, so all end with the same bits. The connections run on an event loop in the training thread itself:
a trip through the worker's loop would cost more than the exchange does.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Coroutine, Iterator
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from distributed.comm import Comm, connect, get_address_host, listen, parse_address, unparse_host_port
from distributed.comm.addressing import get_address_host_port
from distributed.comm.tcp import TCP, read_bytes_rw

from ensemble_kit.data.workers import Sums, Workers
from ensemble_kit.distributed.tasks import RunningTask

_CHECK_SECONDS = 0.1
_HEADER_BYTES = 8


class PeerLost(CancelledError):
    """Another worker has gone. It is a cancellation, so that no learner is blamed."""


class AllReduce(Workers):
    """One of the tasks with `keys`, connected to its partners."""

    is_local = False

    def __init__(self, task: RunningTask, keys: list[str], loop: asyncio.AbstractEventLoop) -> None:
        self._task, self._keys, self._loop = task, keys, loop
        self._rank = rank = keys.index(task.key)
        # Ranks past the greatest power of two hand their sums to one below it, and get the total back.
        n_paired = 1 << len(keys).bit_length() - 1
        self._is_unpaired = rank >= n_paired
        self._extra_partner = rank ^ n_paired if rank ^ n_paired < len(keys) else None
        self._partners = (
            [] if self._is_unpaired else [rank ^ 1 << bit for bit in range(n_paired.bit_length() - 1)]
        )
        self._comms: dict[int, Comm] = {}

    @classmethod
    @contextlib.contextmanager
    def between(cls, task: RunningTask, keys: list[str]) -> Iterator["AllReduce"]:
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            workers = cls(task, keys, runner.get_loop())
            try:
                workers._watch()
                workers._run(workers._connect())
                yield workers
            finally:
                runner.run(workers._close())

    def sum(self, sums: Sums) -> Sums:
        total: Any = np.array(sums, dtype=float, order="C")
        self.sum_in_place(total.reshape(-1))
        return total[()]

    def sum_before(self, count: int) -> int:
        counts = np.zeros(len(self._keys), dtype=np.int64)
        counts[self._rank] = count
        self.sum_in_place(counts)
        return int(counts[: self._rank].sum())

    def pool(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array([self.sum(weights @ y) / self.sum(weights.sum())]), np.ones(1)

    def sum_in_place(self, sums: np.ndarray) -> None:
        self._task.check_wanted()
        self._run(self._add_up(sums))

    def _run(self, steps: Coroutine[Any, Any, None]) -> None:
        self._running = self._loop.create_task(steps)
        try:
            self._loop.run_until_complete(self._running)
        except asyncio.CancelledError:
            raise CancelledError from None
        except OSError as error:
            raise PeerLost(str(error)) from error

    def _watch(self) -> None:
        """A machine that loses power closes no connection, so a wait must also end with the task."""
        self._loop.call_later(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        try:
            self._task.check_wanted()
        except CancelledError:
            self._running.cancel()
        self._watch()

    async def _add_up(self, sums: np.ndarray) -> None:
        extra = None if self._extra_partner is None else self._comms[self._extra_partner]
        if extra is not None and self._is_unpaired:
            await _send(extra, sums)
            sums[...] = await _receive(extra, sums)
            return
        if extra is not None:
            sums += await _receive(extra, sums)
        for partner in self._partners:
            sending = _send(self._comms[partner], sums)
            # Receive first: both may have more to send than the buffers hold.
            theirs = await _receive(self._comms[partner], sums)
            await sending  # This loop stands still between exchanges, so nothing may be left in its queue.
            sums += theirs
        if extra is not None:
            await _send(extra, sums)

    async def _connect(self) -> None:
        """Post an address, wait for everyone's, and connect to the partners of lower rank."""
        peers = self._partners + ([] if self._extra_partner is None else [self._extra_partner])
        if not peers:
            return
        worker, callers = self._task.worker, {self._keys[peer]: peer for peer in peers if peer > self._rank}

        async def answer(comm: Comm) -> None:
            key = await comm.read()
            if key in callers:
                self._comms[callers.pop(key)] = comm
            else:
                comm.abort()

        scheme = parse_address(worker.address)[0]
        own = (
            ""
            if scheme == "inproc"
            else unparse_host_port(get_address_host(worker.listener.listen_address), 0)
        )
        security = worker.security.get_listen_args("worker")
        async with listen(f"{scheme}://{own}", answer, **security) as listener:
            address = listener.listen_address
            if own:  # The host that others know this worker by, which may not be the one that it listens on.
                port = get_address_host_port(address)[1]
                address = f"{scheme}://{unparse_host_port(get_address_host(worker.address), port)}"
            addresses = self._swap_addresses(address)
            for peer in peers:
                if peer < self._rank:
                    self._comms[peer] = await connect(addresses[self._keys[peer]], **worker.connection_args)
                    await self._comms[peer].write(self._task.key)
            while callers:
                await asyncio.sleep(0.001)

    def _swap_addresses(self, own: str) -> dict[str, str]:
        path, pause = [self._keys[0], "addresses"], 0.002
        self._task.post([*path, self._task.key], own)
        while len(addresses := self._task.read(path) or {}) < len(self._keys):
            time.sleep(pause := min(1.2 * pause, _CHECK_SECONDS))
        return addresses

    async def _close(self) -> None:
        for comm in self._comms.values():
            comm.abort()


def _send(comm: Comm, sums: np.ndarray) -> Awaitable[Any]:
    """Start sending. Bytes go straight to a network connection's stream: packing would copy them again."""
    message = sums.nbytes.to_bytes(_HEADER_BYTES) + sums.data.cast("B")
    if isinstance(comm, TCP) and comm.stream:
        return comm.stream.write(message)
    return asyncio.ensure_future(comm.write(message))


async def _receive(comm: Comm, like: np.ndarray) -> np.ndarray:
    if isinstance(comm, TCP) and comm.stream:
        _check_size(await comm.stream.read_bytes(_HEADER_BYTES), like)
        body = await read_bytes_rw(comm.stream, like.nbytes)
    else:
        message = await comm.read()
        _check_size(message[:_HEADER_BYTES], like)
        body = message[_HEADER_BYTES:]
    return np.frombuffer(body, like.dtype).reshape(like.shape)


def _check_size(header: bytes, like: np.ndarray) -> None:
    if int.from_bytes(header) != like.nbytes:
        raise RuntimeError("The workers are out of step. Do all have the same version of ensemble_kit?")
