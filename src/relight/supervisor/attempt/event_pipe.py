"""The pipe on which an attempt tells its supervisor what happens: a line of JSON per event."""

import json
import os
import select
import threading

from relight.core.events import Event, parse_event


class Sender:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._pipe = os.fdopen(descriptor, "w", buffering=1)
        self._lock = threading.Lock()

    def send(self, event: Event) -> None:
        line = json.dumps(event.as_dict())
        with self._lock:
            self._pipe.write(line + "\n")


class Receiver:
    def __init__(self) -> None:
        self._descriptor, self.sending_end = os.pipe()
        self._partial = b""

    def receive(self, timeout: float) -> list[Event]:
        """Whatever has arrived, waiting at most `timeout` seconds for something."""
        if select.select([self._descriptor], [], [], timeout)[0]:
            self._partial += os.read(self._descriptor, 2**20)
        *lines, self._partial = self._partial.split(b"\n")
        return [event for line in lines if (event := parse_event(json.loads(line)))]

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self.sending_end)
