"""The ``energy-profile`` command."""

import gc
import os
import sys
from typing import NoReturn

_OBJECTS_BEFORE_COLLECTING = 2_000_000


def main() -> NoReturn:
    # Importing torch makes many objects and no garbage. A high threshold pauses the collector for
    # every import, however late it comes, and still lets it run during a long job.
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    try:
        from energy_profiler.cli.dispatch import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    except Exception as error:  # from an import, before any command has begun
        from energy_profiler.errors import explain

        print(f"error: {explain(error)}", file=sys.stderr)
        status = 2
    # What a model's exit handlers and C buffers still have to say is no part of the result.
    os.dup2(2, 1)
    # Spare the collector its last walk over torch's objects.
    gc.freeze()
    sys.exit(status)
