"""Tells a rank's peers when its process ends, and why."""

import sys
from collections.abc import Callable


def describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()  # A file's name may not be Unicode.


def at_exit(abort: Callable[[str], None], close: Callable[[], None]) -> None:
    """Calls `abort` with an uncaught exception, if there was one, and then `close`."""
    # Unlike atexit, this also runs in multiprocessing's children, and not in forks of this process.
    from multiprocessing.util import Finalize

    def finish() -> None:
        error = getattr(sys, "last_value", None)
        if error is not None and not hasattr(sys, "ps1"):
            abort(describe(error))
        close()

    Finalize(None, finish, exitpriority=-1)
