import pytest

from foldchunk.outputs import JobWriter, plots
from tests.outputs.synthetic import make_msa, make_prediction, model_id


class Job:
    """A writer with shorthands for made-up models."""

    def __init__(self, folder, chains, name="job", description="A test", untrained=False):
        self.scratch, self.outdir, self.chains = folder, folder / "out", chains
        self.writer = JobWriter(self.outdir, name, description=description, untrained=untrained)

    def predict(self, number=1, **options):
        return make_prediction(self.scratch, self.chains, seed=number, **options)

    def write(self, number=1, key="key", prediction=None, **options):
        prediction = prediction or self.predict(number, **options)
        return self.writer.write(model_id(number), key, prediction, {"seconds": 1.5})

    def finished(self, number=1, key="key"):
        return self.writer.finished(model_id(number), key)

    def finish(self, *numbers, rank_by="auto"):
        return self.writer.finish(list(map(model_id, numbers)), rank_by=rank_by, msa=make_msa(self.chains))

    def names(self, pattern="*"):
        return sorted(path.name for path in self.outdir.glob(pattern))


@pytest.fixture
def make_job(tmp_path):
    return lambda chains=("MKTAYIAK", "GSHMW"), **options: Job(tmp_path, chains, **options)


@pytest.fixture
def blank_plots(monkeypatch):
    """Drawing takes most of the time of a small job, so tests of other things leave it out."""
    for name in ("plot_pae", "plot_plddt", "plot_coverage"):
        monkeypatch.setattr(plots, name, lambda path, *_: path.touch())
