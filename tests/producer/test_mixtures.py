"""The decoder takes rows of numbers in bulk, in several ways. All must give the same rows."""

import json

from helpers import python_program

JOB = """
    import json, random, hrrstream as hs

    chance, emitted = random.Random(0), []

    def emit(depth, parent):
        for _ in range(chance.choice([0, 1, 3]) if depth else 150):
            form = chance.choice(["mark", "leaf", "nest" if depth < 3 else "mark"])
            keys = chance.choice(["", "a", "ab", "ba", "c"])
            for _ in range(1 if form == "nest" else chance.choice([1, 2, 7, 8, 9, 300])):
                name, args = chance.choice("xy") + keys, {k: chance.getrandbits(40) for k in keys}
                if chance.random() < 0.01:
                    args["text"] = "slow"
                if form == "mark":
                    hs.mark(name, **args)
                    emitted.append(["mark", name, args or None, None, parent])
                    continue
                with hs.span(name, **args) as span:
                    if form == "nest":
                        emit(depth + 1, span.id)
                emitted.append(["span", name, args or None, span.id, parent])

    emit(0, None)
    print(json.dumps(emitted))
"""


def test_runs_of_any_length_and_nesting_keep_each_rows_own_values(capture, tmp_path):
    result, rows, _ = capture(python_program(tmp_path, JOB), "--buffer-size", "64K")

    assert [[x.kind, x.name, x.args, x.id, x.parent] for x in rows] == json.loads(result.stdout)
    assert len(rows) > 10_000 and len({row.tid for row in rows}) == 1
    assert all((row.dur is None) == (row.kind == "mark") for row in rows)
    ends = [row.ts + (row.dur or 0) for row in rows]
    assert ends == sorted(ends) and ends[0] < ends[-1]
    starts = {row.id: row.ts for row in rows if row.id}
    assert all(row.ts >= starts[row.parent] for row in rows if row.parent)
