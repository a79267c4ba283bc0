"""Records, batches, the Arrow schema and filters. Internal."""
