"""The counts and totals of `hrrstream summary`, computed on a Dask cluster.

    hrrstream export run --format parquet --partition 1h -o dataset
    python dask_summary.py dataset [SCHEDULER-ADDRESS]

Without an address it starts a cluster on this machine.
"""

import json
import sys

import dask.dataframe as dd
from dask.distributed import Client, LocalCluster


def summary(dataset):
    # Arrow types keep `dur` an exact integer; with NumPy's, its nulls would make it a float.
    columns = ["kind", "category", "name", "dur"]
    events = dd.read_parquet(dataset, columns=columns, dtype_backend="pyarrow")
    spans = events[(events.kind == "span") & (events.category != "process")].dropna(subset="dur")
    totals = spans.groupby(["category", "name"]).dur.agg(["count", "sum"]).compute()
    totals = totals.rename(columns={"count": "calls", "sum": "total_ns"}).reset_index()
    return totals.sort_values("total_ns", ascending=False)


def main(dataset, address=None):
    cluster = address or LocalCluster(
        n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with Client(cluster):
        for row in summary(dataset).to_dict("records"):
            print(json.dumps(row))


if __name__ == "__main__":
    main(*sys.argv[1:])
