"""Minari: a folder with `data/metadata.json` and its episodes in HDF5, Arrow or Parquet."""

from .exporter import EXPORTER as EXPORTER
from .reader import FORMAT as FORMAT
