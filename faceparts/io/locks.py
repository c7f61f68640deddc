"""An interprocess lock that also works on cluster file systems without `flock`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
LEASE_SECONDS = 20.0  # a holder with no heartbeat for this long is presumed dead


@contextmanager
def acquire_lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Holds an exclusive lock on the file `path`. It is released if the process dies.

    Raises:
        TimeoutError: Another process holds the lock, and `wait` is False.
    """
    lock: BaseFileLock
    try:
        # filelock's own fallback is a marker file, which a job killed on another node never removes.
        lock = FileLock(path, fallback_to_soft=False)
        lock.acquire(-1 if wait else 0)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        lock = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
        lock.acquire(-1 if wait else 1.5 * LEASE_SECONDS)
    try:
        yield
    finally:
        lock.release()
