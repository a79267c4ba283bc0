"""Puts the kernels of a window, with their modules and globals, into a reproducer."""

import mmap
from pathlib import Path
from typing import NamedTuple

from hrrstream.reproduce._agent import Agent, DriverError, FaultError
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._cubin import Cubin
from hrrstream.reproduce._format import GLOBALS, GRANULE, Global, Kernel, Module, Reproducer
from hrrstream.reproduce._refusals import RefusedError, check_kernel_calls, short


class JobKernel(NamedTuple):
    module: int
    """The module's handle in the job."""
    image: int
    """The id of the module's image plus one, or 0 if the recorder does not know it."""
    symbol: str
    name: str
    attributes: tuple[tuple[int, int], ...]


class CodeSaver:
    def __init__(
        self, reproducer: Reproducer, agent: Agent, chunks: Chunks, images: Path, pid: int
    ) -> None:
        """`images` is the directory in which the recorder keeps what each process loads."""
        self._reproducer, self._agent, self._chunks = reproducer, agent, chunks
        self._images, self._pid = images, pid
        self._kernels: dict[JobKernel, int] = {}
        self._modules: dict[tuple[int, Path], int] = {}
        self._cubin: tuple[Path, Cubin] | None = None
        self._next_global = GLOBALS
        self._globals_in_job: list[tuple[range, str]] = []

    def index_of(self, kernel: JobKernel) -> int:
        if kernel not in self._kernels:
            path = self._find_image(kernel)
            check_kernel_calls(kernel.name, self._open(path).calls_of(kernel.symbol))
            if (kernel.module, path) not in self._modules:
                self._modules[kernel.module, path] = len(self._reproducer.modules)
                self._reproducer.modules.append(self._save_module(kernel.module, self._open(path)))
            module, kernels = self._modules[kernel.module, path], self._reproducer.kernels
            self._kernels[kernel] = len(kernels)
            kernels.append(Kernel(module, kernel.symbol, kernel.name, dict(kernel.attributes)))
        return self._kernels[kernel]

    def globals_of(self, kernel: int) -> list[Global]:
        return self._reproducer.modules[self._reproducer.kernels[kernel].module].globals

    def global_at(self, address: int) -> str | None:
        return next((name for place, name in self._globals_in_job if address in place), None)

    def _find_image(self, kernel: JobKernel) -> Path:
        tied = self._path_of(kernel.image)
        if self._code_in(tied, kernel) is not None:
            return tied
        # Triton gives many kernels one name, so a name decides only where the code agrees.
        paths = sorted(self._images.glob(f"{self._pid}-*"), key=lambda x: (len(x.name), x.name))
        found = {code: x for x in paths if (code := self._code_in(x, kernel)) is not None}
        if len(found) > 1:
            others = set(map(self._path_of, self._agent.ask("tied images").numbers))
            untied = (x for x in paths if x not in others)
            found = {code: x for x in untied if (code := self._code_in(x, kernel)) is not None}
        if not found:
            raise RefusedError(
                f"CUPTI did not show the code of {short(kernel.name)}",
                "check that the disk has room, and that no other profiler runs",
            )
        if len(found) > 1:
            raise RefusedError(f"{len(found)} modules have a kernel called {short(kernel.name)}")
        return found.popitem()[1]

    def _path_of(self, image: int) -> Path:
        return self._images / f"{self._pid}-{image - 1}"

    def _code_in(self, path: Path, kernel: JobKernel) -> bytes | None:
        if not path.exists() or not path.stat().st_size:
            return None
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            if image[:5] != b"\x7fELF\2" or image.find(kernel.symbol.encode() + b"\0") < 0:
                return None
        return self._open(path).code_of(kernel.symbol)

    def _open(self, path: Path) -> Cubin:
        if not self._cubin or self._cubin[0] != path:
            self._cubin = path, Cubin(path.read_bytes())
        return self._cubin[1]

    def _save_module(self, handle: int, cubin: Cubin) -> Module:
        found = []
        for symbol, size in cubin.variables():
            variable = Global(symbol, self._next_global, size)
            try:
                address = self._agent.find_global(handle, variable)
            except FaultError:
                raise
            except DriverError:
                continue  # It keeps the value that the image gives it.
            found.append(variable)
            self._globals_in_job.append((range(address, address + size), symbol))
            self._next_global += -(-size // GRANULE) * GRANULE
        return Module(self._chunks.put(cubin.image), found)
