"""Recognises the columns of clock readings that a cast to float32 would ruin, such as Unix timestamps."""

import re

import numpy as np

from .table import EpisodeTable

_TIME_NAME = re.compile(r"time|stamp|clock|(?<![a-z])(t|ts|date|epoch|utc|unix)(?![a-z])", re.IGNORECASE)
_LEAST_RUINED = 2.0**20  # from here on, float32 counts in steps of 1/8 or more


def needs_float64(table: EpisodeTable, name: str) -> bool:
    """Judge by the name and the first stored row, which no append and no choice of episodes changes.

    A replay buffer overwrites its rows and does not have them in `host`, so all of its columns are cast. So
    is a column that a view normalises, which is done before the cast.
    """
    column = table.header.columns[name]
    if column.dtype != np.float64 or column.codec or name in table.scalings or name not in table.host:
        return False
    return bool(_TIME_NAME.search(name) and (np.abs(table.host[name][0]) >= _LEAST_RUINED).any())
