"""Rows held by Ray actors, each with a run of whole episodes. The server plans; the actors gather."""

from .placement import RayPlacement, shards_for_workers

__all__ = ["RayPlacement", "shards_for_workers"]
