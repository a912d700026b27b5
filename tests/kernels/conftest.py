import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest


@pytest.fixture(scope="module")
def interpreted():
    """Give a way to call a function in another process, since Triton reads TRITON_INTERPRET once, at import."""
    if sys.platform != "linux":
        pytest.skip("Triton has wheels for Linux only")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            pool.submit(int).result()
        yield lambda function, *args, **keywords: pool.submit(function, *args, **keywords).result()
