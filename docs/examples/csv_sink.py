"""A sink that keeps each process's spans as CSV, beside the archive."""

import csv
import io
import sys
from pathlib import Path

import hrrstream as hs
from hrrstream.sinks import FileSink


class CsvSink(FileSink):
    name = suffix = "csv"

    def header(self):
        return b"ts,dur,name\r\n"

    def encode(self, batch):
        text = io.StringIO()
        spans = (record for record in batch if record.kind == "span")
        csv.writer(text).writerows((span.ts, span.dur, span.name) for span in spans)
        return text.getvalue().encode()


if __name__ == "__main__":
    output = Path(sys.argv[1] if len(sys.argv) > 1 else "run")
    with hs.Collector(output, sinks=["archive", CsvSink()], categories="user"):
        for step in range(3):
            with hs.span("step", step=step):
                pass
    for path in output.glob("*/pid-*/events-*.csv"):
        print(path.read_text(), end="")
