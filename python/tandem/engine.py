"""The running engines. Pipelines of one model and one placement share one, and with it the weights on the devices."""

import select
import signal
import threading
import weakref
from collections.abc import Iterator

from tandem.lib import _native
from tandem.placement import Placement

# How soon a thread other than the main one notices Ctrl-C.
POLL_MILLISECONDS = 50

_lock = threading.RLock()
_engines: weakref.WeakValueDictionary[Placement, "Engine"] = weakref.WeakValueDictionary()


class Engine:
    """It stops when its last user lets go or is collected, and at exit."""

    def __init__(self, placement: Placement) -> None:
        self.native = _native.Engine(placement.for_devices())
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        weakref.finalize(self, self.native.close)

    @staticmethod
    def acquire(placement: Placement, user: object) -> "Engine":
        with _lock:
            engine = _engines.get(placement)
            if engine is None or engine.native.has_ended():
                if engine:
                    engine.native.close()  # Its memory must be free before the next one measures what there is.
                engine = _engines[placement] = Engine(placement)
            engine._users.add(user)
            return engine

    def release(self, user: object) -> None:
        with _lock:
            self._users.discard(user)
            if not self._users:
                self.native.close()


def events_of(call: _native.Call) -> Iterator[_native.Start | _native.Steps | _native.Picture]:
    """Waits without the GIL, and has no end of its own. Ctrl-C raises in any thread, unless the program handles it."""
    is_main = threading.current_thread() is threading.main_thread()
    watches = not is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if watches:
        _native.count_interrupts()
    interrupts = _native.interrupts()
    poller = select.poll()
    poller.register(call, select.POLLIN)
    while True:
        poller.poll(POLL_MILLISECONDS)
        if watches and _native.interrupts() != interrupts:
            raise KeyboardInterrupt
        yield from call.collect()
