"""Work that tests hand to a helper's process."""

import errno
import logging
import os
import signal

from foldchunk.base.errors import InputError
from tests.search.mock_server import made_up


def greet(name):
    logging.getLogger("foldchunk.chores").info("Hello, %s", name)
    return os.getpid()


def refuse():
    raise InputError("refused")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk(_):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.fsync = full


def without_an_answer_for(chain, endpoint, chains):
    return made_up(endpoint, ["W" * len(each) if each == chain else each for each in chains])


def outlive(tally, deaths):
    """Die in the first so many calls."""
    with tally.open("a") as file:
        file.write("x")
    if len(tally.read_text()) <= deaths:
        die()
