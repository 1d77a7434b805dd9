"""Stopping a long loop cleanly on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, which a loop tests between iterations. A second signal acts at once.

    Only the main thread can handle signals, so in any other the event is never set.
    """
    requested = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def request_stop(number: int, _frame: object) -> None:
        requested.set()
        signal.signal(number, previous_handlers[number])

    previous_handlers = {int(number): signal.signal(number, request_stop) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
