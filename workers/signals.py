"""Wait for a signal in a process that has threads."""

import os
import signal
import threading


def signalled() -> threading.Event:
    """An event that the next signal with a Python handler sets. Call it from the main thread, once.

    The kernel may give a signal to any thread, and Python then does not wake the main thread to run the handler.
    Nor may a handler set an event, as it could interrupt the holder of that event's lock.
    """
    event, (reader, writer) = threading.Event(), os.pipe()

    def listen() -> None:
        os.read(reader, 1)
        event.set()

    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    threading.Thread(target=listen, daemon=True).start()
    return event
