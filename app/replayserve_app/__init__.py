"""The replayserve server. The SDK is the `replayserve` package."""

import os
import sys

# `python -m replayserve_app` puts the working folder first, where a user's `random.py` would stand in for the
# real one. The folder must be removed before any other import, which is too early for `__main__` to do it.
_IS_RUN = sys.argv[:1] == ["-m"] and any(argument.endswith(__name__) for argument in sys.orig_argv)
if _IS_RUN and sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
    del sys.path[0]

# Importing the SDK installs the aliases for released module paths, including those of this package.
import replayserve  # noqa: E402, F401
