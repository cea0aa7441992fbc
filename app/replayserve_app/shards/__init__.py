"""Rows held by Ray actors, each with a partition of whole episodes. The server plans; the actors gather."""
