"""RLlib's recorded experience: JSON from the old API stack, and Parquet from either."""

from .reader import FORMAT as FORMAT
