"""From a request to a batch, for datasets and replay buffers alike. `batches.sample` is the way in."""
