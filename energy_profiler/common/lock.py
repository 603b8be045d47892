"""Lets several threads profile at once, by taking turns."""

import threading

# Opening a model and running it both change what the whole process shares: import paths, warning filters,
# random generators and torch's hooks. Under the GIL, little is lost by queueing.
ONE_AT_A_TIME = threading.RLock()
