"""Writable replay buffers, which are sampled with the same plans and gathers as datasets."""
