"""RLDS, as TensorFlow Datasets stores it: TFRecord shards in which each record is a whole episode."""

from .reader import FORMAT

__all__ = ["FORMAT"]
