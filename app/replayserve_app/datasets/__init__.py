"""Datasets from their sources to being served: imports, uploads, copies, exports and placement."""
