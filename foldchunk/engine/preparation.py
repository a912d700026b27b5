"""Get a job's features and weights, and from them the identity of each of its predictions.

One copy searches and leaves the features for the others, so all predict from the same ones.
"""

import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from foldchunk.base.errors import FoldchunkError, WriteError
from foldchunk.base.files import atomic_path, make_folder
from foldchunk.engine.claims import SEARCH, Claims, SearchNote
from foldchunk.engine.identity import Identity
from foldchunk.engine.workdir import checkpoint_folder, state_folder
from foldchunk.protein.features import Features
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import ModelId, Progress
from foldchunk.search.pipeline import prepare_features
from foldchunk.search.steering import guess_for, read_steering
from foldchunk.settings.fold import Settings, config_for, data_dir, models_for
from foldchunk.weights.download import ensure_params
from foldchunk.weights.source import WeightSource


def make_features(settings: Settings, job: Job) -> Features:
    configs = [config_for(settings, model) for model in models_for(replace(settings, num_seeds=1), len(job.chains))]
    steering = read_steering(
        job.name,
        job.chains,
        configs,
        initial_guess=settings.initial_guess and guess_for(job, settings.initial_guess),
        complex_template=settings.complex_template,
        names=job.names,
        constructs=job.constructs,
    )
    return prepare_features(job, settings.search, monomer=not configs[0].multimer, steering=steering)


class WeightFiles:
    """Each parameter file of a batch is found and hashed once."""

    def __init__(self, settings: Settings, progress: Progress | None) -> None:
        self._settings, self._progress = settings, progress
        self._paths: dict[str, Path] = {}
        self._digests: dict[str, str] = {}

    def fetch(self, models: Sequence[ModelId]) -> None:
        """Download what is missing."""
        names = sorted({config_for(self._settings, model).name for model in models} - self._paths.keys())
        if names and not self._settings.untrained:
            paths = ensure_params(data_dir(self._settings), names, progress=self._progress)
            self._paths.update(zip(names, paths, strict=True))

    def path(self, model: ModelId) -> Path | None:
        """Return the model's parameter file, or None for untrained weights."""
        self.fetch([model])
        return self._paths.get(config_for(self._settings, model).name)

    def identify(self, models: Sequence[ModelId]) -> None:
        """Hash the files side by side."""
        self.fetch(models)
        named = {config_for(self._settings, model).name: model for model in models}
        if unknown := [model for name, model in named.items() if name not in self._digests]:
            with ThreadPoolExecutor() as threads:
                list(threads.map(self.digest, unknown))

    def digest(self, model: ModelId) -> str:
        config = config_for(self._settings, model)
        if config.name not in self._digests:
            self._digests[config.name] = WeightSource.open(config, self.path(model)).identify(config.layout)
        return self._digests[config.name]


@dataclass
class Preparation:
    job: Job
    name: str  # as in the job's files
    models: Sequence[ModelId]
    settings: Settings
    precision: str
    claims: Claims
    weights: WeightFiles

    def __post_init__(self) -> None:
        self.identities: dict[ModelId, Identity] = {}
        self._features: Features | None = None

    def adopt(self) -> bool:
        """Take what another copy has prepared, if one has."""
        if note := self.claims.search(self.name):
            self._identify(note.features)
        return bool(note)

    def search(self, features: Callable[[], Features]) -> None:
        options = self.settings.search
        if options.searches:
            self.weights.fetch(self.models)  # Missing weights should not come to light after an hour of searching.
        self._features = features()
        self._identify(self._features.digest())

    def publish(self, to_do: Sequence[ModelId]) -> None:
        if to_do:
            path = self.claims.features_path(self.name)
            with suppress(WriteError), atomic_path(path, durable=False) as partial:  # The disk may be full.
                make_folder(path.parent)
                self.features().save(partial)
        keys = {model.tag: identity.key for model, identity in self.identities.items()}
        self.claims.mark_done(self.name, SEARCH, SearchNote(self._digest, keys, [model.tag for model in to_do]))

    def features(self) -> Features:
        if (features := self._features) is None:  # The background worker may unload them at any time.
            try:
                features = Features.load(self.claims.features_path(self.name))
            except (OSError, ValueError, EOFError, zipfile.BadZipFile):
                features = make_features(self.settings, self.job)
            if features.digest() != self._digest:
                raise FoldchunkError("Its alignments or templates changed during the run. Run the same command again.")
            self._features = features
        return features

    def folders(self, outdir: Path, model: ModelId) -> tuple[Path, Path]:
        """Return the folders of the model's checkpoint and of its kept state."""
        place, identity = (outdir, self.name, model.tag), self.identities[model]
        return checkpoint_folder(*place, identity.key), state_folder(*place, identity.state_key)

    def unload(self) -> None:
        self._features = None

    def discard(self) -> None:
        """Unload the features, and delete the file that other copies read them from."""
        self.unload()
        with suppress(OSError):
            self.claims.features_path(self.name).unlink()

    @property
    def _digest(self) -> str:
        return self.identities[self.models[0]].features

    def _identify(self, digest: str) -> None:
        self.weights.identify(self.models)
        self.identities = {
            model: Identity.of(self.settings, model, digest, self.weights.digest(model), self.precision)
            for model in self.models
        }
