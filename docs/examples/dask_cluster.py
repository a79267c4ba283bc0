"""Traces a Dask cluster that is running already.

python dask_cluster.py
hrrstream summary run --category dask.compute
"""

from dask.distributed import Client

from hrrstream.integrations.dask import TracePlugin


def square(number):
    return number * number


if __name__ == "__main__":
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        client.register_plugin(TracePlugin("run"))
        print(client.submit(sum, client.map(square, range(100))).result())
