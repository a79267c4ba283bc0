"""The dumps of PyTorch's Flight Recorder.

An unfinished operation has no `dur`, and has the field `dumped`. A row with `inferred` stands for
an operation that a peer is stuck in, and that this rank's dump only counts as completed.
"""
