"""The imitation library's trajectories, as an .npz file or as a Hugging Face dataset."""

from .reader import FORMAT as FORMAT
