from formats.conftest import any_piece_size  # noqa: F401
