"""Whether a worker of this cluster is about to be taken away. Each process has its own flag."""

import threading

notice = threading.Event()


def announce(imminent: bool) -> None:
    if imminent:
        notice.set()
    else:
        notice.clear()
