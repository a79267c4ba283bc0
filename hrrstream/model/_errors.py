"""Errors and warnings whose text is written for the user: the cause, then the next step."""


class Error(Exception):
    """Something hrrstream could not do."""


class UsageError(Error, ValueError):
    """An argument or option that makes no sense."""


class ConflictError(Error):
    """Another collector holds what this one asked for."""


class CaptureWarning(UserWarning):
    """A capture is damaged, incomplete or otherwise less than it seems."""
