"""The guide's job, for torchrun. Its argument says what goes wrong on rank 1: hang or crash."""

import sys
import time

import torch
import torch.distributed as dist


def load_batch(step):
    if dist.get_rank() == 1 and step == 13:
        if "hang" in sys.argv:
            time.sleep(3600)
        if "crash" in sys.argv:
            raise KeyError("label")
    return torch.randn(8, 64)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 21):
    optimizer.zero_grad()
    model(load_batch(step)).sum().backward()
    optimizer.step()
dist.destroy_process_group()
