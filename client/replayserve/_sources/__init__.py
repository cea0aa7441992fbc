"""Where batches come from. Sampling methods and iterators see only `base.BatchSource`."""
