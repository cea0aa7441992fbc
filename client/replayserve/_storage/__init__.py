"""A dataset's stored columns as a trainer sees them: the server's own files, or a mirror of them."""
