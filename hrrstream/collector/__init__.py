"""Finding, draining and supervising processes. Internal."""
