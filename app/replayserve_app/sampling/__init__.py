"""Turns a request into batches, for datasets and replay buffers alike. Start at `batches.sample`."""
