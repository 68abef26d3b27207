"""SIGINT and SIGTERM during training: deferred by default, immediate inside sections that can be discarded."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_REDELIVERY_SECONDS = 0.05


class Interrupted(KeyboardInterrupt):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number, self.exit_status = signal_number, 128 + signal_number


class SignalGuard:
    """Records stop signals in `signal_number` (0 if none). A second SIGINT raises `KeyboardInterrupt` at once."""

    def __init__(self, message: str) -> None:
        self.message, self.signal_number, self._is_interruptible = message, 0, False

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        is_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._handle_signal) for number in STOP_SIGNALS if is_main_thread}
        previous_hook = sys.unraisablehook

        def redeliver_signal(unraisable: Any) -> None:
            """Python discards an exception in a finalizer or a C callback, of which Numba's compiler runs many."""
            if isinstance(error := unraisable.exc_value, Interrupted):
                self.signal_number, self._is_interruptible = 0, True
                threading.Timer(_REDELIVERY_SECONDS, _thread.interrupt_main, [error.signal_number]).start()
            else:
                previous_hook(unraisable)

        if is_main_thread:
            sys.unraisablehook = redeliver_signal
        try:
            yield
        finally:
            if is_main_thread:
                sys.unraisablehook = previous_hook
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Raise `Interrupted` inside the block as soon as a signal is pending."""
        self._is_interruptible = True
        try:
            self.raise_if_signaled()
            yield
        finally:
            self._is_interruptible = False

    def raise_if_signaled(self) -> None:
        if self.signal_number:
            self._is_interruptible = False  # so that a repeated signal does not interrupt the cleanup
            raise Interrupted(self.message, self.signal_number)

    def _handle_signal(self, number: int, _frame: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
        if self._is_interruptible:
            self.raise_if_signaled()
