"""A progress bar on stderr, drawn only on a terminal and only once work proves to be long."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 0.5


@contextlib.contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Gives `advance(amount)`, for any thread. Without a total the bar only shows life."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    done = 0.0
    finished = threading.Event()

    def advance(amount: float) -> None:
        nonlocal done
        done += amount

    def draw() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            console.show_cursor()  # A signal that ends us would leave it hidden.
            task = bar.add_task(escape(label), total=total or None, completed=int(done))
            while not finished.wait(0.1):
                bar.update(task, completed=done)

    artist = threading.Thread(target=draw, name="progress", daemon=True)
    artist.start()
    try:
        yield advance
    finally:
        finished.set()
        artist.join()
