"""Speed-ups that a machine may refuse. Each is tried, and steps aside for good if it fails."""

from collections.abc import Callable
from dataclasses import dataclass

from frcnn.progress import console

# torch on a GPU and on a CPU, cuBLAS and cuDNN.
_EXHAUSTED = "out of memory", "can't allocate memory", "not enough memory", "alloc_failed"


def is_out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(s in str(error).lower() for s in _EXHAUSTED)
    return said or isinstance(error, MemoryError)


def first_line(error: BaseException) -> str:
    """An error's cause, short enough for a notice."""
    lines = str(error).strip().splitlines()
    return lines[0][:160].rstrip(".:") if lines else type(error).__name__


@dataclass
class Accelerator:
    name: str
    instead: str
    """What happens without it."""
    failure: str | None = None

    def attempt[T](self, fast: Callable[[], T], plain: Callable[[], T]) -> T:
        """`fast()`, or `plain()` from its first failure on.

        It is not to blame for an error that `plain` has too, or for a lack of memory.
        """
        if self.failure:
            return plain()
        try:
            return fast()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = first_line(error)
        result = plain()  # out here, the traceback no longer holds the first try's tensors
        if not self.failure:  # `plain` may have met the same failure further in
            self.failure = cause
            console.print(f"{self.name} failed ({cause}), so {self.instead}.")
        return result
