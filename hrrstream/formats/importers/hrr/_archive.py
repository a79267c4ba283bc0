"""Archives of AMD's HIP Record & Replay. A record has one time and no length, so it is a mark."""

import hashlib
import json
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hrrstream.formats.importers._importer import BinaryImporter, Listing
from hrrstream.formats.importers._stage import Parenting, Stage
from hrrstream.formats.importers._values import LATEST, Fields
from hrrstream.formats.importers.chrome._fields import whole_number
from hrrstream.formats.importers.hrr import _calls as calls
from hrrstream.formats.importers.reading._compression import uncompressed_name
from hrrstream.formats.importers.reading._input import ByteReader

_MAGIC = b"EHRR"
_PROCESS_DIRECTORY = re.compile(r"pid-(\d{1,18})(\.prev-\d+)?")

_FILE_HEADER = struct.Struct("<4sHH")
_RECORD = struct.Struct("<HQQQIxx")
_TRAILER = struct.Struct("<Q4s")
_REGION = struct.Struct("<BBBxIQQq")
_TRAILER_TYPE, _REGIONS_TYPE = 0xFFFF, 0xFFFD
_MAX_RECORD = 64 << 20
_MAX_INLINE = 4096


def _recognises(data: ByteReader) -> bool:
    # HRR buffers its header too, so an early kill leaves less than the magic bytes.
    stub = data.input.path.name == "events.bin" and _MAGIC.startswith(data.head)
    return stub or data.head.startswith(_MAGIC)


def _prune(listing: Listing) -> None:
    """Leaves only the `events.bin` of each process of the latest run."""
    processes = [name for name in listing.directories if _PROCESS_DIRECTORY.fullmatch(name)]
    for name in processes:
        if ".prev-" in name:
            listing.directories.remove(name)
            earlier = listing.path / name
            listing.left_out.append(f"{earlier} is an earlier run's; import it by its name")
    if events := [name for name in listing.files if uncompressed_name(name) == "events.bin"]:
        listing.directories[:] = [name for name in listing.directories if name in processes]
        listing.files[:] = [min(events)]
    elif processes and "manifest.json" in listing.files:
        listing.files.remove("manifest.json")


def _records(data: ByteReader, torn: Callable[[str], None]) -> Iterator[tuple[Any, ...]]:
    """Yields type, sequence, time, thread and payload, up to the first torn record."""
    at = _FILE_HEADER.size
    while header := data.read(_RECORD.size):
        if len(header) == _RECORD.size:
            kind, sequence, ts, tid, length = _RECORD.unpack(header)
            if _RECORD.size <= length <= _MAX_RECORD and ts < LATEST and tid < LATEST:
                payload = data.read(length - _RECORD.size)
                if len(payload) == length - _RECORD.size:
                    yield kind, sequence, ts, tid, payload
                    at += length
                    continue
        torn(f"by a torn record at byte {at:,}")
        return


class _ArchiveReader:
    def __init__(self, data: ByteReader, stage: Stage) -> None:
        self._data = data
        self._input = data.input
        self._stage = stage
        self._directory = data.input.path.absolute().parent
        self._slot = stage.slot(self._input, 0)
        self._digests: dict[str, str] = {}
        self._unused: set[str] = set()
        self._missing: set[str] = set()
        self._devices: dict[int, int] = {}

    def read(self) -> None:
        header = self._data.read(_FILE_HEADER.size)
        self._input.format = "HRR"
        if len(header) < _FILE_HEADER.size:
            self._input.cut("before its first record")
            return
        _, version, flags = _FILE_HEADER.unpack(header)
        if not calls.OLDEST <= version <= calls.NEWEST:
            raise self._input.error(
                f"this is HRR format version {version}, "
                f"and hrrstream reads versions {calls.OLDEST} to {calls.NEWEST}"
            )
        self._input.format = f"HRR version {version}"
        self._input.metadata["flags"] = flags
        self._read_manifest()
        self._find_blobs()
        self._read_records(version)
        for path in sorted(self._directory.glob("regions/*.hrrr*")):
            if uncompressed_name(path.name).endswith(".hrrr"):
                self._read_regions(path)
        if self._missing:
            self._input.warn(
                f"{len(self._missing):,} blobs that records refer to are not in the archive, "
                f"such as {min(self._missing)}; they are counted as lost"
            )
            self._stage.add_loss(self._slot, "blob", len(self._missing))
        if self._unused:
            unused = {name: self._digests[name] for name in sorted(self._unused)}
            self._input.metadata["unreferenced_blobs"] = unused
            note = "blobs that no decoded record refers to, stored and listed in import.json"
            self._input.notes[note] = len(unused)

    def _read_manifest(self) -> None:
        if named := _PROCESS_DIRECTORY.fullmatch(self._directory.name):
            self._slot.pid = int(named[1])
        try:
            document = json.loads((self._directory / "manifest.json").read_bytes())
            manifest = {key.lower(): value for key, value in document.items()}
        except FileNotFoundError:
            return
        except (ValueError, AttributeError, RecursionError):
            self._input.warn("its manifest.json is damaged, so only the records were read")
            self._slot.complete = False
            return
        self._input.metadata["manifest"] = manifest
        self._slot.pid = self._slot.pid or whole_number(manifest, "pid") or 0
        self._slot.parent_pid = whole_number(manifest, "parent_pid") or None
        self._slot.complete = str(manifest.get("complete")).lower() != "false"

    def _find_blobs(self) -> None:
        for pattern in ("blobs/*/*.blob", "code_objects/*.hsaco"):
            for path in self._directory.glob(pattern):
                # An archive from elsewhere must not pull this machine's files into the capture.
                if not path.is_file() or not path.resolve().is_relative_to(
                    self._directory.resolve()
                ):
                    self._input.notes["blobs that are links out of the archive, left out"] += 1
                    continue
                with path.open("rb") as file:
                    self._digests[path.stem] = hashlib.file_digest(file, "sha256").hexdigest()
                self._slot.blobs[self._digests[path.stem]] = path
        self._unused = set(self._digests)

    def _read_records(self, version: int) -> None:
        names: dict[int, str] = {}
        count, promised = 0, None
        for kind, sequence, ts, tid, payload in _records(self._data, self._input.cut):
            if kind == _TRAILER_TYPE and len(payload) == _TRAILER.size and payload[8:] == b"HEOF":
                promised = (_TRAILER.unpack(payload)[0], count)
                continue
            if promised:
                self._input.notes["records after the trailer, kept"] += 1
            names = names or calls.call_names(version, kind, len(payload))
            count += 1
            if kind not in names:
                self._input.notes["records of unknown calls, named by their number"] += 1
            self._add(names.get(kind, f"UNKNOWN_{kind}"), sequence, ts, tid, payload)
        if promised and promised[0] != promised[1]:
            self._input.warn(
                "its trailer counts {:,} records, and {:,} precede it".format(*promised)
            )
            self._slot.complete = False
        elif not promised and version > 3 and not self._input.cut_short:
            self._input.warn("it has no trailer: the program was killed, or the recorder gave up")
            self._slot.complete = False

    def _add(self, name: str, sequence: int, ts: int, tid: int, payload: bytes) -> None:
        launch = calls.decode_launch(payload) if name in calls.LAUNCHES else None
        args, rest = launch[1:] if launch else calls.decode_call(name, payload)
        if name in calls.LAUNCHES and not launch:
            self._input.notes["launches that name no kernel, kept as calls"] += 1
        if name == "hipSetDevice" and args:
            self._devices[tid] = args["device"]
        for holder in (args, *args.get("snapshots", ())):
            self._resolve_hashes(holder)
        call: Fields = {"sequence": sequence}
        if len(rest) > _MAX_INLINE:
            call["payload_blob"] = digest = hashlib.sha256(rest).hexdigest()
            self._slot.blobs[digest] = self._stage.directory / digest
            self._slot.blobs[digest].write_bytes(rest)
        elif rest:
            call["payload"] = rest.hex()
        if not launch:
            self._stage.add(self._slot, "mark", "hip", name, ts, tid=tid, args=call | args)
            return
        key = f"launch {self._stage.count}"
        self._stage.add(self._slot, "mark", "hip", name, ts, tid=tid, args=call, key=key)
        stream = 0 if args["stream"] == "0x0" else args["stream"]
        self._stage.add_gpu_work(
            *(self._slot, "kernel", launch[0], ts, None, self._devices.get(tid, 0), stream, args),
            kind="mark",
            tid=tid,
            cause=key,
        )

    def _resolve_hashes(self, args: Fields) -> None:
        """Gives each blob its digest in the capture, and keeps HRR's own name beside that."""
        for field, value in list(args.items()):
            if isinstance(value, calls.Hash):
                args[f"{field}_hash"] = name = args.pop(field).name
                if name in self._digests:
                    args[field] = self._digests[name]
                    self._unused.discard(name)
                elif field != "code_object":  # Those inside fat binaries have no file.
                    self._missing.add(name)

    def _read_regions(self, path: Path) -> None:
        def torn(where: str) -> None:
            self._input.warn(f"regions/{path.name} is cut short {where}")

        with path.open("rb") as file:
            data = ByteReader(self._input, file, lambda size: None)
            if not data.read(_FILE_HEADER.size).startswith(b"HRRR\x01\x00"):
                self._input.warn(f"regions/{path.name} is not a version 1 sidecar; it is left out")
                return
            for kind, *_, payload in _records(data, torn):
                entries = payload[8:]
                if kind != _REGIONS_TYPE or len(entries) % _REGION.size:
                    torn("by a record that is not a batch of regions")
                    return
                for deleted, whole, device, tag, base, size, ts in _REGION.iter_unpack(entries):
                    self._stage.add(
                        *(self._slot, "mark", "memory"),
                        f"{'delete' if deleted else 'add'} {'segment' if whole else 'block'}",
                        ts if 0 < ts < LATEST else None,
                        track=f"regions of {path.name.rpartition('.hrrr')[0]}",
                        args={"device": device, "tag": tag, "base": hex(base), "bytes": size},
                        role=Parenting.DETACHED,
                    )


IMPORTER = BinaryImporter(
    title="HRR archives",
    recognises=_recognises,
    read=lambda data, stage: _ArchiveReader(data, stage).read(),
    prune=_prune,
)
