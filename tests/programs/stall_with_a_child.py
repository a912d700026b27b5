"""A step of the GPU report that never ends, and has a child that never ends either."""

import os
import signal
import sys
import time

if child := os.fork():
    signal.signal(signal.SIGINT, lambda *_: sys.exit("Interrupted, and says what it found."))
    print(child)
time.sleep(600)
