"""Let child processes call a function that stays in their parent, with all that it refers to."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Client, Listener
from typing import Any


@dataclass(frozen=True)
class _Caller:
    address: str
    key: bytes

    def __call__(self, argument: Any) -> bool:
        with Client(self.address, authkey=self.key) as connection:
            connection.send(argument)
            if (answer := connection.recv()) is None:
                signal.raise_signal(signal.SIGTERM)  # The function raised, so the run saves its work and stops.
            return bool(answer)


@contextmanager
def relayed(function: Callable[[Any], object]) -> Iterator[Callable[[Any], bool]]:
    """Give a proxy that can be pickled. Calls run one at a time, and an exception is raised when the block ends."""
    key, closing = os.urandom(32), threading.Event()
    raised: list[Exception] = []

    def answer(argument: Any) -> bool | None:
        try:
            return None if raised else bool(function(argument))
        except Exception as error:  # noqa: BLE001  It is the caller's own, and goes back to the caller.
            raised.append(error)
            return None

    def serve(listener: Listener) -> None:
        while not closing.is_set():
            with suppress(EOFError, OSError), listener.accept() as connection:  # A child may die during a call.
                connection.send(answer(connection.recv()))

    with Listener(family="AF_UNIX", authkey=key) as listener:
        thread = threading.Thread(target=serve, args=(listener,), daemon=True)
        thread.start()
        try:
            yield _Caller(str(listener.address), key)
        finally:
            closing.set()
            Client(listener.address).close()  # Wakes the thread.
            thread.join()
            if raised:
                raise raised[0]
