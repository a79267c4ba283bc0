"""The `mpi` source.

native_ring/sources/mpi/calls.hpp has the table of calls. Their non-blocking, persistent and `_c`
forms give the same rows. What docs/collectives.md leaves out:

- `bytes` is the buffer for a broadcast, reduction or scan, this rank's share for a gather or
  scatter, and all that it puts in for an all-to-all or reduce-scatter. A receive has its buffer's
  size while it is open, and then the message's.
- The `v` and `w` forms, receives, and collectives between two groups are `uneven`.
- A row is `queued` if its request was freed or never waited for, or if `MPI_Mprobe` only matched
  the message. The next transfer takes the number of a cancelled one.
- A receive from `MPI_ANY_SOURCE` gets its `peer` and `number` when it ends.
- The parent of a wait is the first operation that it waits for, and all the rows of an
  `MPI_Waitall` stay open until it returns.
- In a program built with `-pg`, an MPI that `dlopen` loads is not seen.
"""

from hrrstream.model._categories import COLLECTIVE, MPI_CALL
from hrrstream.sources._routes import library, preloaded
from hrrstream.sources._source import Source

MPI = Source(
    name="mpi",
    records="numbered collectives, sends, receives and waits of MPICH and Open MPI",
    manual="collectives.md#mpi",
    categories=(COLLECTIVE, MPI_CALL),
    why_silent="the program called no shared MPICH or Open MPI, or its ranks were started without "
    "LD_PRELOAD or on another host",
    auto=True,
    routes=(preloaded(library("mpi"), used_by=("/libmpi.so", "/libmpich", "/libmpi_")),),
)
