"""What `kiln video --ray` starts, with the video program and its arguments."""

import sys
from contextlib import redirect_stdout

from kiln.ray._video import main

with redirect_stdout(sys.stderr):  # Ray prints its workers' messages
    sys.exit(main(sys.argv[1], sys.argv[2:]))
