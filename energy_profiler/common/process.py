"""Whether this process is the command's own, and has run none of the user's code.

Only then is it known that no library was patched or reconfigured, and that nobody else needs the process.
"""

import time

started_ns = time.time_ns()
is_ours = False


def claim() -> None:
    global is_ours
    is_ours = True


def share() -> None:
    """Call before any code of the user's runs. It holds for every later model too."""
    global is_ours
    is_ours = False
