"""LeRobot: a folder with `meta/info.json`, its steps in Parquet, and its cameras as MP4 or as images."""

from .exporter import EXPORTER as EXPORTER
from .reader import FORMAT as FORMAT
