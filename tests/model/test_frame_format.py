"""Frames that we did not write: damaged, hostile, older and newer.

They are put together here from docs/frame-format.md alone, which keeps that page true.
"""

import itertools
import random
import struct
import zlib

import msgspec
import pytest
import zstandard

from hrrstream.model._batch import Batch
from hrrstream.model._frame import HEADER_SIZE, DamagedFrame, NewerFormat, read_header

STRINGS, PACKED, FIELDS, SHAPES, SHAPE, TS, TID, DUR, ID = range(1, 10)
TRACK, SEQ = 12, 15
DESCRIPTION = [{"process": 1, "host": "node", "pid": 2}, "c1", 0]


def number(value):
    low, rest = value & 0x7F, value >> 7
    return bytes([low | 0x80]) + number(rest) if rest else bytes([low])


def signed(value):
    return number(2 * value if value >= 0 else -2 * value - 1)


def listed(*values):
    steps = (value - before for before, value in zip((0, *values), values, strict=False))
    return b"\3" + b"".join(map(signed, steps)) if values else b""


def constant(value):
    return b"\0" + signed(value) + b"\0"


def sections(bodies):
    return b"".join(number(tag) + number(len(body)) + body for tag, body in bodies.items() if body)


def pool(*entries):
    return number(len(entries)) + listed(*map(len, entries)) + b"".join(entries)


def shapes(*each):
    kinds, categories, names, fields = zip(*each, strict=True)
    columns = (kinds, categories, names, map(len, fields), itertools.chain(*fields))
    return number(len(each)) + b"".join(listed(*column) for column in columns)


def fields(*each):
    keys, types, values = zip(*each, strict=True)
    columns = (keys, types, map(len, values), *values)
    return number(len(each)) + b"".join(listed(*column) for column in columns)


def compressed(content):
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def frame_of(main, noise=b"", *, rows=2, open_spans=0, version=(1, 0), size=None):
    size = size or 68 + len(main) + len(noise)
    header = b"\x5b\x2a\x4d\x18\x3c\0\0\0HRRZ" + bytes(version)
    header += struct.pack("<HIIIIqqqq", 0, size, len(main), rows, open_spans, 7, 9, 0, 0)
    return header + struct.pack("<I", zlib.crc32(header)) + main + noise


def frame(
    changes=(), *, rows=2, first_seq=7, description=DESCRIPTION, extra=b"", noise=b"", **header
):
    """Two marks named `tick`, with n=5 and n=6, unless changed."""
    table = {
        STRINGS: pool(b"user", b"tick", b"n"),
        SHAPES: shapes((1, 1, 2, [0])),
        FIELDS: fields((3, 0, [5, 6])),
        SHAPE: constant(0),
        TS: listed(100, 200),
        TID: constant(9),
    } | dict(changes)
    body = number(rows) + signed(first_seq) + sections(table)
    main = sections({1: msgspec.msgpack.encode(description), 2: body}) + extra
    return frame_of(compressed(main), noise and compressed(noise), **header)


def brief(data):
    return [(r.seq, r.ts, r.name, r.args) for r in Batch.decode(data)]


INTACT = [(7, 100, "tick", {"n": 5}), (8, 200, "tick", {"n": 6})]


def test_a_frame_written_from_the_specification_is_read():
    assert brief(frame()) == INTACT


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (b"\0" + signed(-1) + b"\2" + b"\1\1\2" + b"\0\1", [256, 257]),
        (b"\0" + signed(0) + b"\1" + b"\2\1", [20, 30]),
        (b"\1" + signed(10) + signed(100) + b"\1" + b"\1\5", [100, 115]),
        (b"\2" + signed(0) + signed(100) + b"\1" + b"\1\5", [100, 97]),
        (b"\4" + signed(3) + number(1000) + listed(0, 2), [3, 2003]),
        (b"\5" + b"\1\0\1" + listed(8), [0, 8]),
    ],
    ids=["offset", "noise", "rising", "zigzag", "scaled", "masked"],
)
def test_each_encoding_means_what_the_specification_says(column, expected, either_path):
    assert [r.ts for r in Batch.decode(frame({TS: column}, noise=bytes([10, 20, 30])))] == expected


def test_what_a_later_minor_version_adds_is_skipped():
    described = [DESCRIPTION[0] | {"gpu": "new"}, *DESCRIPTION[1:], "more"]
    more = {"extra": sections({77: b"new"}), "description": described, "version": (1, 9)}
    assert brief(frame({99: b"a new column", 2**40 + TS: b"\xff"}, **more)) == INTACT

    new_type = {SHAPES: shapes((1, 1, 2, [0, 1])), FIELDS: fields((1, 260, [1, 2]), (3, 0, [5, 6]))}
    assert brief(frame(new_type)) == INTACT

    new_kind = {SHAPES: shapes((257, 1, 2, [0]), (1, 1, 2, [0])), SHAPE: listed(0, 1)}
    assert brief(frame(new_kind)) == INTACT[1:]


def test_a_later_major_version_is_refused_naming_both():
    with pytest.raises(NewerFormat, match=r"version 2\.3, .* reads version 1\.0; upgrade"):
        read_header(frame(version=(2, 3)))


def test_a_frame_cut_anywhere_or_run_on_is_refused(varied):
    whole = varied.encode()
    for data in [whole[:length] for length in range(len(whole))] + [whole + b"\0"]:
        with pytest.raises(DamagedFrame):
            Batch.decode(data)


def test_no_flipped_bit_gives_wrong_rows(varied):
    whole, expected = varied.encode(), varied.jsonl()
    harmless = 0
    for bit in range(8 * len(whole)):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        try:
            batch = Batch.decode(data)
        except DamagedFrame:
            continue
        assert bit // 8 >= HEADER_SIZE
        assert (batch.jsonl(), batch.process) == (expected, varied.process)
        harmless += 1
    assert harmless < len(whole) // 8  # zstd's own headers have bits that mean nothing


def test_damage_behind_a_good_checksum_is_refused_or_gives_usable_rows(varied):
    content = zstandard.decompress(varied.encode()[HEADER_SIZE:])
    chance = random.Random(3)
    outcomes = set()
    for _ in range(1500):
        data = bytearray(content)
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            batch = Batch.decode(frame_of(compressed(data), rows=100, open_spans=2))
        except DamagedFrame:
            outcomes.add("refused")
            continue
        assert len(list(batch)) == len(batch)
        assert Batch.decode(batch.encode()).jsonl() == batch.jsonl()
        outcomes.add("read")
    assert outcomes == {"refused", "read"}


HUGE = zstandard.MAGIC_NUMBER.to_bytes(4, "little") + b"\xe4" + (2**40).to_bytes(8, "little")
HOSTILE = {
    "a row has no shape": frame({SHAPE: listed(0, 1)}),
    "an index is out of range": frame({SHAPE: listed(0, 2**32)}),
    "text that is not there (name)": frame({SHAPES: shapes((1, 1, 4, [0]))}),
    "text that is not there (track)": frame({TRACK: number(2) + listed(0, 4)}),
    "text that is not there (field)": frame({FIELDS: fields((3, 2, [1, -1]))}),
    "text that is not there (packed)": frame({FIELDS: fields((3, 3, [0, 1]))}),
    "a field that is not there": frame({SHAPES: shapes((1, 1, 2, [1]))}),
    "wrong number of values": frame({FIELDS: fields((3, 0, [5]))}),
    "a key twice": frame({SHAPES: shapes((1, 1, 2, [0, 0])), FIELDS: fields((3, 0, [1, 2, 3, 4]))}),
    "not UTF-8": frame({STRINGS: pool(b"user", b"\xc3", b"\xa9")}),
    "longer than its table": frame({ID: number(3) + constant(1)}),
    "duration is negative": frame({DUR: number(1) + constant(-1)}),
    "a column is missing": frame({TID: b""}),
    "a seq is out of range (overflow)": frame(first_seq=2**63 - 2),
    "a seq is out of range (not first_seq)": frame({SEQ: listed(8, 9)}),
    "a plane lies outside": frame({TS: b"\0\0\1\2\1"}, noise=b"ab"),
    "too many planes": frame({TS: b"\0\0\x09" + b"\0\0" * 9}),
    "no known encoding": frame({TS: b"\5\0\1" * 10_000}),
    "a number is too long": frame(extra=b"\xff" * 11),
    "ends too soon": frame({STRINGS: pool(b"user", b"tick", b"n")[:-1]}),
    "more rows than it declares": frame(
        {TS: constant(0), SHAPES: shapes((1, 1, 2, [])), FIELDS: b""}, rows=3
    ),
    "more data than a frame may hold (rows)": frame(rows=2**40),
    "more data than a frame may hold (shapes)": frame({SHAPES: number(2**27) + constant(0) * 4}),
    "more data than a frame may hold (zstd)": frame_of(HUGE + bytes(16)),
    "more data than a frame may hold (header)": frame(size=2**32 - 1),
    "it has no checksum": frame_of(zstandard.compress(b"content")),
    "its rows are missing": frame_of(compressed(sections({1: b"\xc0"}))),
    "Expected `array`": frame(description="text"),
    "a number that is out of range": frame(description=[DESCRIPTION[0] | {"pid": 2**63}, "c1", 0]),
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_hostile_content_is_refused_with_its_cause(cause):
    with pytest.raises(DamagedFrame, match=cause.partition(" (")[0]):
        Batch.decode(HOSTILE[cause])


def shown(packed):
    batch = Batch.decode(frame({PACKED: pool(packed), FIELDS: fields((3, 3, [1, 1]))}))
    return next(iter(batch)).args["n"]


@pytest.mark.parametrize(
    ("packed", "expected"),
    [
        (b"\xca\x3f\xc0\0\0", 1.5),
        (b"\x94\xd0\x80\xd1\x80\0\xd2\x80\0\0\0\xff", [-128, -(2**15), -(2**31), -1]),
        (b"\x93\xcc\xff\xd9\1a\xda\0\1b", [255, "a", "b"]),
        (b"\x92\xdc\0\1\xc0\xde\0\1\xa1k\xc2", [[None], {"k": False}]),
        (b"\xa4a\xff\xe2\x82", "a\ufffd\ufffd"),
        (b"\xc7\x15\1-18446744073709551617", "-18446744073709551617"),
        (b"\xd5\xffab", "ext-1:base64:YWI="),
        (b"\x81\x92\1\xa1k\2", {'[1,"k"]': 2}),
        (b"\x81" * 60 + b"\1" * 61, {"<nested too deeply>": 1}),
        (b"", "malformed:base64:"),
        (b"\xc1", "malformed:base64:wQ=="),
        (b"\x92\1", "malformed:base64:kgE="),
        (b"\1\1", "malformed:base64:AQE="),
        (b"\xdf\xff\xff\xff\xff", "malformed:base64:3/////8="),
        (b"\xdb\xff\xff\xff\xff", "malformed:base64:2/////8="),
    ],
)
def test_messagepack_from_a_program_is_shown_safely(packed, expected):
    assert shown(packed) == expected


def test_a_million_levels_of_nesting_are_cut_and_say_so():
    value = shown(b"\x92" + b"\x91" * 1_000_000 + b"\0\7")
    assert value[1] == 7
    for _ in range(64):
        value = value[0]
    assert value == "<nested too deeply>"


def test_invalid_utf8_is_replaced_as_python_replaces_it():
    chance = random.Random(4)
    alphabet = bytes.fromhex("00 22 41 7f 80 8f 90 9f a0 bf c0 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")
    texts = [bytes(chance.choices(alphabet, k=chance.randrange(12))) for _ in range(20_000)]
    packed = b"\xdc" + len(texts).to_bytes(2) + b"".join(bytes([0xA0 + len(t)]) + t for t in texts)
    assert shown(packed) == [text.decode(errors="replace") for text in texts]
