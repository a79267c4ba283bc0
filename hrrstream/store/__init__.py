"""The capture on disk. Internal."""
