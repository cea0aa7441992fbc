"""Reads steps that were logged under common names, whatever container they came in.

1. `groups` lays a group per episode end to end, so that every file is one Table.
2. `mapping` gives the Table's columns their roles.
3. `axes` flattens an axis of episodes or environments.
4. `cutting` puts the rows in order, and finds the episodes' ends and their final observations.
5. `structure` names the columns, and describes the result as one Run.
"""

from .groups import without_groups
from .structure import OPTIONS, logged_structure

__all__ = ["OPTIONS", "logged_structure", "without_groups"]
