"""Getting what was written onto the disk, with few syncs."""
