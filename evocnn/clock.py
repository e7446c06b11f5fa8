"""Elapsed time that excludes system sleep and process suspension."""

from threading import Event, Lock, Thread
from time import monotonic, process_time

POLL_SECONDS, MIN_SUSPENSION_SECONDS = 0.25, 2.0


class ActiveTimeClock:
    """A thread polls the time. A long gap between polls that used no CPU time is a suspension."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds, self._is_paused = seconds, False
        self._wall_time, self._cpu_time = monotonic(), process_time()
        self._lock, self._closed = Lock(), Event()
        Thread(target=self._poll_time, daemon=True).start()

    def get_time(self) -> float:
        with self._lock:
            wall_time, cpu_time = monotonic(), process_time()
            elapsed, cpu_elapsed = wall_time - self._wall_time, cpu_time - self._cpu_time
            if not self._is_paused:
                was_suspended = elapsed - cpu_elapsed > MIN_SUSPENSION_SECONDS
                self._seconds += cpu_elapsed if was_suspended else elapsed
            self._wall_time, self._cpu_time = wall_time, cpu_time
            return self._seconds

    def set_paused(self, is_paused: bool) -> None:
        self.get_time()
        self._is_paused = is_paused

    def set_time(self, seconds: float) -> None:
        self.get_time()
        with self._lock:
            self._seconds = seconds

    def close(self) -> None:
        self._closed.set()

    def _poll_time(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self.get_time()
