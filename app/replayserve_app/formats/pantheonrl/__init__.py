"""PantheonRL: one 2-D array of observations, actions and a flag, which does not name its columns."""

from .exporter import EXPORTER as EXPORTER
from .reader import FORMAT as FORMAT
