import pytest

from foldchunk.inputs.reading import read_jobs


@pytest.fixture
def read(tmp_path):
    """Write a file, and read its jobs."""

    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_jobs(tmp_path / name, **options)

    return write_and_read
