"""One supervised process: `python -m workers.child ROLE`.

It reads its settings from standard input, and answers with one line on standard output: "ready",
or why it could not start. It stops when standard input closes, so it never outlives `serve`.
"""

import os
import pickle
import signal
import sys
import threading

from screening.errors import DrscreenError
from workers.roles import Role, run_role

READY = "ready"


def main() -> None:
    # The pipe is our parent's, so unpickling from it is safe.
    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    # Whatever a library prints goes to the log, and not down the pipe.
    with os.fdopen(os.dup(1), "w", buffering=1) as answer:
        os.dup2(2, 1)
        try:
            run_role(Role(sys.argv[1]), settings, on_ready=lambda: print(READY, file=answer))
        except (DrscreenError, OSError) as error:
            print(" ".join(str(error).split()), file=answer)
            sys.exit(1)


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
