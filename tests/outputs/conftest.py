import os
from types import SimpleNamespace

import pytest

from foldchunk.outputs.folder.result_folder import ResultFolder
from foldchunk.outputs.formats import job_files
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.settings.fold import Settings
from tests.outputs.synthetic import make_msa, make_prediction, model_id


class Job:
    """One command's writer of one job, with shorthands for made-up models."""

    def __init__(
        self, scratch, chains, name="job", description="A test", names=(), bait_chains=0, constructs=(), **settings
    ):
        self.scratch, self.outdir, self.chains = scratch, scratch / "out", chains
        self._heading, self.settings = {"name": name, "description": description, "names": names}, Settings(**settings)
        self._heading |= {"bait_chains": bait_chains, "constructs": constructs}
        self.folder = ResultFolder(self.outdir, self.settings).__enter__()
        job = SimpleNamespace(**self._heading | {"names": tuple(names), "constructs": tuple(constructs)})
        self.writer = self.folder.writer(Heading.of(job, self.settings.untrained))

    def again(self, **changes):
        """As a new command would see the folder."""
        return Job(self.scratch, self.chains, **{**self._heading, **changes})

    def predict(self, number=1, **options):
        return make_prediction(self.scratch, self.chains, seed=number, settings=self.settings, **options)

    def write(self, number=1, key="key", prediction=None, overwrite=False, **options):
        prediction = prediction or self.predict(number, **options)
        return self.writer.write(model_id(number), key, prediction, {"seconds": 1.5}, overwrite=overwrite)

    def finished(self, number=1, key="key"):
        return self.writer.finished(model_id(number), key)

    def finish(self, *numbers):
        result = self.writer.finish(list(map(model_id, numbers)), msa=make_msa(self.chains))
        self.folder.note_change()
        return result

    def close(self):
        self.folder.__exit__(None, None, None)

    def names(self, pattern="*"):
        return sorted(path.name for path in self.outdir.glob(pattern))

    def contents(self):
        return {path.name: path.read_bytes() for path in self.outdir.iterdir() if path.is_file()}

    def times(self):
        return {path: path.stat().st_mtime_ns for path in [self.outdir, *self.outdir.iterdir()]}


@pytest.fixture
def make_job(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return lambda chains=("MKTAYIAK", "GSHMW"), **options: Job(tmp_path, chains, **options)


@pytest.fixture
def blank_plots(monkeypatch):
    """Drawing takes most of the time of a small job, so tests of other things write only a PNG file's end."""
    monkeypatch.setattr(job_files.RankedJob, "_plot", lambda _, path, **__: path.write_bytes(b"IEND\xaeB`\x82"))
