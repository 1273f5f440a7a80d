"""`python -m fuzzer`."""

import os
import sys

# `python -m` puts the current folder first on the path, where a user's own `bridge` or `mutators`
# would shadow ours.
_home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
if not sys.flags.safe_path and sys.path[0] != _home:
    del sys.path[0]

from fuzzer.cli import main  # noqa: E402

sys.exit(main())
