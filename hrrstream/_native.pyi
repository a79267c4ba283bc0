from hrrstream._native_analysis import *  # noqa: F403
from hrrstream._native_columns import *  # noqa: F403
from hrrstream._native_drain import *  # noqa: F403
from hrrstream._native_importing import *  # noqa: F403

def fold_crc32(data: bytes | bytearray | memoryview, /) -> bytes | None:
    """A few bytes whose CRC-32 from a state of zero is that of `data`; None if this CPU cannot."""

def keep_freed_columns() -> None:
    """Has malloc keep freed memory for reuse, in the whole process."""
