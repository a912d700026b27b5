"""Describe one prediction to the ranks, and record what it cost them."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_args

from foldchunk.base.errors import ClaimLostError
from foldchunk.base.locks import Leases, LeaseToken
from foldchunk.engine.predict.array_files import Snapshots
from foldchunk.protein.prediction import ModelId
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group


@dataclass(frozen=True)
class Task:
    job: str
    model: ModelId
    key: str  # a hash of the features, weights and settings
    folder: Path  # for this task's checkpoints and temporary files
    weights: Path | None
    execution: Execution
    park_on_disk: bool
    state_key: str = ""  # as `key`, without the number of recycles
    state_folder: Path | None = None  # where --keep-state leaves the last state
    host_bytes: int = 0  # planned, for all ranks
    peak_bytes: int = 0  # planned, for each rank
    batch_seconds: float = 0  # estimated, for all the work of the batch
    models_recur: bool = True  # the batch has several jobs or seeds
    waiting_weight_bytes: int = 0  # what the plan leaves on each card for the other models
    next_model: ModelId | None = None  # whose weights are read meanwhile
    next_weights: Path | None = None
    leases: Leases = ()

    @classmethod
    def from_json(cls, plain: dict[str, Any]) -> "Task":
        typed: dict[str, Any] = {name: Path(plain[name]) for name in _PATHS if plain[name]}
        typed |= {"model": ModelId(**plain["model"]), "execution": Execution(**plain["execution"])}
        typed["next_model"] = plain["next_model"] and ModelId(**plain["next_model"])
        typed["leases"] = tuple(LeaseToken(*each) for each in plain["leases"])
        return cls(**plain | typed)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {name: str(path.absolute()) for name in _PATHS if (path := getattr(self, name))}

    def require_claim(self, group: Group) -> None:
        """Raise on every rank if the claim is lost. All ranks must call this together."""
        with group.excused():
            lost = group.rank == 0 and any(lease.lost for lease in self.leases)
        if group.maximum(lost):
            raise ClaimLostError

    @property
    def label(self) -> str:
        return self.model.label(self.job)

    @property
    def features_path(self) -> Path:
        return self.folder / "features.npz"

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.folder, self.state_folder)


@dataclass(frozen=True)
class Usage:
    """These figures are measured. The memory is that of the fullest rank."""

    seconds: float
    peak_bytes: int | None  # on a GPU, of tensors; on a CPU, of resident memory; None if the system cannot tell
    received_bytes: int
    out_of_memory_recoveries: int


_PATHS = [field.name for field in fields(Task) if Path in (field.type, *get_args(field.type))]
