"""Iterators over batches: fetching ahead, saving and restoring their state, and mixing them."""
