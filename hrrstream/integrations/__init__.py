"""Tracing for schedulers and frameworks, one module each."""
