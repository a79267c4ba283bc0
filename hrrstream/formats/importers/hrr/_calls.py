"""The names and payloads of HRR's records. An archive holds neither, only a number for each."""

import csv
import struct
from importlib import resources

from hrrstream.formats.importers._values import Fields

OLDEST, NEWEST = 3, 14

# From version 5 on, runtime calls are only appended, and these nine follow the last of them.
_COMPILER_CALLS = (
    *("__hipPopCallConfiguration", "__hipPushCallConfiguration", "__hipRegisterFatBinary"),
    *("__hipRegisterFunction", "__hipRegisterManagedVar", "__hipRegisterSurface"),
    *("__hipRegisterTexture", "__hipRegisterVar", "__hipUnregisterFatBinary"),
)
_FIRST_COMPILER_CALL = {5: 544, 6: 544, 7: 545, 8: 547, 9: 548, 10: 548, 11: 549, 14: 553}
_LAST_SHARED = 550
_BRANCH_CALLS = {
    (13, 554): (
        *("hipGraphNodeGetLocalId", "hipGraphNodeGetToolsId"),
        *("hipGraphGetId", "hipGraphExecGetId"),
    ),
    (14, 553): (
        *("hipMemcpyWithAttributesAsync", "hipMemcpy3DWithAttributesAsync"),
        "hipDeviceGetExecAffinitySupport",
    ),
}
_FAT_BINARY_PAYLOAD = 32

LAUNCHES = frozenset(
    {"hipModuleLaunchKernel", "hipLaunchKernel_spt", "hipLaunchKernelExC", "hipDrvLaunchKernelEx"}
    | {"hipLaunchCooperativeKernel", "hipLaunchCooperativeKernel_spt"}
    | {"hipModuleLaunchCooperativeKernel"}
)

# p: a pointer or handle, h: the hash of a blob, v: three sizes; the rest are `struct`'s codes.
_CODES = {"p": "Q", "h": "16s", "v": "12s"}
_COPY = "dst:p src:p bytes:Q"
_COPY_2D = "dst:p dst_pitch:Q src:p src_pitch:Q width:Q height:Q kind:i"
_SIGNATURES = {
    "hipMalloc hipMallocHost hipMemAllocHost": "ptr:p bytes:Q",
    "hipHostMalloc hipHostAlloc hipMallocManaged": "ptr:p bytes:Q flags:I",
    "hipMallocAsync": "ptr:p bytes:Q stream:p",
    "hipMallocFromPoolAsync": "ptr:p bytes:Q pool:p stream:p",
    "hipHostFree hipHostUnregister hipFree": "ptr:p",
    "hipFreeAsync": "ptr:p stream:p",
    "hipHostRegister": "ptr:p bytes:Q flags:I blob:h",
    "hipMemcpy": f"{_COPY} kind:i blob:h",
    "hipMemcpyAsync hipMemcpyWithStream": f"{_COPY} kind:i stream:p blob:h",
    "hipMemcpyHtoD hipMemcpyDtoH hipMemcpyDtoD": f"{_COPY} blob:h",
    "hipMemcpyHtoDAsync hipMemcpyDtoHAsync hipMemcpyDtoDAsync": f"{_COPY} stream:p blob:h",
    "hipMemcpy2D": f"{_COPY_2D} blob:h output_blob:h",
    "hipMemcpy2DAsync": f"{_COPY_2D} stream:p blob:h output_blob:h",
    "hipMemcpyPeer": "dst:p destination_device:i src:p source_device:i bytes:Q",
    "hipMemcpyPeerAsync": "dst:p destination_device:i src:p source_device:i bytes:Q stream:p",
    "hipMemset": "dst:p value:i bytes:Q",
    "hipMemsetAsync": "dst:p value:i bytes:Q stream:p",
    "hipSetDevice": "device:i",
    "hipStreamCreate hipStreamDestroy hipStreamSynchronize hipStreamQuery": "stream:p",
    "hipStreamCreateWithFlags": "stream:p flags:I",
    "hipStreamCreateWithPriority": "stream:p flags:I priority:i",
    "hipStreamWaitEvent": "stream:p event:p flags:I",
    "hipModuleLoad hipModuleLoadData": "module:p source:p code_object:h module_id:I",
    "__hipPushCallConfiguration": "grid:v block:v shared:Q stream:p",
}


class Hash(bytes):
    """HRR's name for a blob, as a record holds it."""

    @property
    def name(self) -> str:
        return "{:016x}{:016x}".format(*struct.unpack("<QQ", self))


class _Layout:
    def __init__(self, signature: str) -> None:
        self._fields = [field.split(":") for field in signature.split()]
        self._struct = struct.Struct("<" + "".join(_CODES.get(c, c) for _, c in self._fields))
        self.size = self._struct.size

    def decode(self, payload: bytes, at: int = 0) -> Fields:
        args: Fields = {}
        values = self._struct.unpack_from(payload, at)
        for (name, code), value in zip(self._fields, values, strict=True):
            if code == "p":
                args[name] = hex(value)
            elif code == "v":
                args[name] = list(struct.unpack("<3I", value))
            elif code != "h":
                args[name] = value
            elif any(value):
                args[name] = Hash(value)
        return args


_LAYOUTS = {
    name: _Layout(f"result:i {signature}")
    for names, signature in _SIGNATURES.items()
    for name in names.split()
} | {"__hipRegisterFatBinary": _Layout("handle:p blob:h bytes:Q")}
_LAUNCH = _Layout("code_object:h grid:v block:v shared:I arguments:H snapshots:H")
_SNAPSHOT = _Layout("base:p offset:Q bytes:Q blob:h direction:B")


def call_names(version: int, first_type: int, first_payload: int) -> dict[int, str]:
    """Builds of one version differ, but an archive's first record usually gives its build away."""
    column = f"v{min(version, 5)}"
    table = resources.files("hrrstream.formats.importers.hrr").joinpath("calls.csv").read_text()
    rows = csv.DictReader(table.splitlines())
    names = {int(row[column]): row["name"] for row in rows if row[column]}
    if version < 5:
        return names
    first = _FIRST_COMPILER_CALL.get(version, _LAST_SHARED)
    registration = _COMPILER_CALLS.index("__hipRegisterFatBinary")
    if first_payload == _FAT_BINARY_PAYLOAD and 544 <= first_type - registration < 600:
        first = first_type - registration
    names = {number: name for number, name in names.items() if number < first}
    names.update(enumerate(_BRANCH_CALLS.get((version, first), ()), _LAST_SHARED))
    names.update(enumerate(_COMPILER_CALLS, first))
    return names


def decode_call(name: str, payload: bytes) -> tuple[Fields, bytes]:
    """A call's fields, and the bytes that no known layout explains."""
    layout = _LAYOUTS.get(name)
    if layout is None or len(payload) < layout.size:
        return {}, payload
    return layout.decode(payload), payload[layout.size :]


def decode_launch(payload: bytes) -> tuple[str, Fields, bytes] | None:
    """The kernel, its fields and the bytes left over, if this is a launch's layout."""
    try:
        stream, length = struct.unpack_from("<QH", payload)
        kernel = payload[10 : 10 + length].decode()
        args: Fields = {"stream": hex(stream)} | _LAUNCH.decode(payload, 10 + length)
        at = 10 + length + _LAUNCH.size
        arguments = []
        for _ in range(args.pop("arguments")):
            argument, at = _argument(payload, at)
            arguments.append(argument)
        snapshots = args.pop("snapshots")
        # Older writers have no attributes, and only the length tells.
        if len(payload) - at >= snapshots * _SNAPSHOT.size + 8:
            count, stride = struct.unpack_from("<II", payload, at)
            if at + 8 + count * stride <= len(payload):
                if count:
                    args["attributes"] = payload[at + 8 : at + 8 + count * stride].hex()
                at += 8 + count * stride
        for _ in range(snapshots):
            args.setdefault("snapshots", []).append(_SNAPSHOT.decode(payload, at))
            at += _SNAPSHOT.size
    except (struct.error, UnicodeDecodeError):
        return None
    if not kernel.isprintable():
        return None
    return kernel, args | {"arguments": arguments}, payload[at:]


def _argument(payload: bytes, at: int) -> tuple[object, int]:
    kind, size = struct.unpack_from("<BH", payload, at)
    (data,) = struct.unpack_from(f"{size}s", payload, at + 3)
    at += 3 + size
    if kind == 1:
        return hex(int.from_bytes(data, "little")), at
    if kind != 3:
        return data.hex(), at
    (count,) = struct.unpack_from("<H", payload, at)
    offsets = struct.unpack_from(f"<{count}H", payload, at + 2)
    return {"value": data.hex(), "pointers_at": list(offsets)}, at + 2 + 2 * count
