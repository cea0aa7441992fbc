"""MINERVA's CSV: `episode,observation:0,...,action:0,...,reward`, with rewards one row late."""

from .exporter import EXPORTER as EXPORTER
from .reader import FORMAT as FORMAT
