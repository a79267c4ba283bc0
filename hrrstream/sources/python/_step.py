"""The `step` source."""

from hrrstream.model import _categories
from hrrstream.sources._routes import IN_PYTHON, PYTHON_NOT_REACHED
from hrrstream.sources._source import Source
from hrrstream.sources.python._torch import TORCH

STEP = Source(
    name="step",
    records="training steps, from PyTorch's optimizers",
    manual="sources.md#step",
    categories=(_categories.STEP,),
    why_silent="no PyTorch optimizer made a step, the program records events named `step` itself, "
    f"or {PYTHON_NOT_REACHED}",
    auto=True,
    routes=(IN_PYTHON,),
    probe=TORCH.probe,
)
