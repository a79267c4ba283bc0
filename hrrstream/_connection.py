"""`hs.connect`: a process that is running already joins a collector on its host."""

import errno
import os
from collections.abc import Mapping
from typing import Self

from hrrstream import _producer


class Connection:
    """This process's link to a collector. It lasts until `close`, or until either side ends."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory

    def close(self) -> None:
        _producer._disconnect(self._directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(env: Mapping[str, str]) -> Connection:
    """Sends this process's events to the collector whose `env` this is, from now on."""
    directory = env.get("HRRSTREAM_BUFFERS", "").partition(":")[0]
    try:
        _producer._connect(os.fsencode(directory))
    except OSError as error:
        # Imported late: a pool's workers have no other use for the model.
        from hrrstream.model._errors import ConflictError, Error, UsageError

        if not directory:
            raise UsageError("this has no HRRSTREAM_BUFFERS; pass a Collector's `env`") from None
        if error.errno == errno.EBUSY:
            raise ConflictError("this process feeds four collectors; close one first") from None
        raise Error(
            f"cannot connect to {directory}: {error.strerror}; "
            "the collector has to be running, on this host and as this user"
        ) from None
    return Connection(os.fsencode(directory))
