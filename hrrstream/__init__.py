"""The always-on tracer for GPU and multi-process jobs."""

__version__ = "0.1.0"
