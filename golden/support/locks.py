"""Locks on files, which end with the process that holds them."""

import errno
import fcntl
from typing import BinaryIO

_NO_LOCKS_HERE = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock(file: BinaryIO) -> bool:
    """Lock an open file, or raise BlockingIOError where another process has.

    False where the file system has no locks, as Lustre has none unless it is mounted with `flock`.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS_HERE:
            raise
        return False
    return True
