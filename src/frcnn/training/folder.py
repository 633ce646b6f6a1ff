"""Choosing a run's folder, and keeping other runs out of it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from frcnn.checkpoint.description import LAST
from frcnn.errors import FrcnnError
from frcnn.files import check_output, numbered


@contextmanager
def claim_folder(
    out: Path | None, name: str, inputs: list[Path], *, resume: bool
) -> Iterator[Path]:
    """`out`, or else a new folder under `runs`, or the latest there to resume."""
    candidates = numbered(Path("runs", name))
    if resume:
        used = [Path("runs", name), *takewhile(_is_taken, candidates)]
        out = out or used[-1]
        if not (out / LAST).is_file():
            raise FrcnnError(f"{out} holds no run to resume. Name its folder with --out.")
    for folder in [out] if out else candidates:
        check_output(folder, True, *inputs)
        with ExitStack() as stack:
            if not resume and _is_taken(folder):
                problem = "is not empty. Continue its run with --resume, or choose another --out"
            elif not stack.enter_context(_locked(folder)):
                problem = "is in use by another run. Wait for it, or choose another --out"
            else:
                yield folder
                return
    raise FrcnnError(f"{out} {problem}.")


def _is_taken(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*")))


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Whether the lock was free. It ends with its process, however that ends."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    except OSError as error:
        raise FrcnnError(f"Cannot write {folder}: {error.strerror or error}.") from error
    try:
        yield True
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink(missing_ok=True)
            for path in made:  # a run that failed before it wrote anything leaves nothing
                path.rmdir()
