"""Declare everything a user can choose. Each field is the command-line flag of the same name."""

import itertools
import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import platformdirs
from ml_collections import FrozenConfigDict

from foldchunk.base.errors import InputError
from foldchunk.base.units import parse_size
from foldchunk.protein.prediction import DISTOGRAM_BIN_EDGES, PAE, Array, ModelId
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.runtime.sizes import SCHEDULES
from foldchunk.settings.alignments import AlignmentOptions, check_values
from foldchunk.settings.flags import Flag, Unchosen, as_path, checked_number, declared, normalize, setting, spellings_of
from foldchunk.settings.models import MODEL_NUMBERS, load_yaml, model_config

MODEL_TYPES = ("auto", *load_yaml("models.yaml")["types"])
RANK_METRICS = ("auto", "plddt", "ptm", "iptm", "multimer")
SKIPPABLE_OUTPUTS = ("msa", "plots", "pae_json")

_MAX_SECONDS, _MAX_STEPS, _MAX_MSA_ROWS = 10**9, 2**31 - 1, 10**9
_NOT_NEGATIVE, _POSITIVE = (0, math.inf), (1, math.inf)
MODEL, STEERING, DEVICES = "Prediction", "Steering", "Hardware"
RESULTS, RELAXATION, RARE = "Results", "Relaxation", "Rarely needed"
# ColabFold's other choices.
_OTHER_MODELS = {
    "alphafold2": "Those weights predict no aligned error, which every score here needs. Use alphafold2_ptm.",
    "alphafold2_multimer_v1": "DeepMind replaced it because its models clash. Use alphafold2_multimer_v3 or _v2.",
    "deepfold_v1": "Only DeepMind's networks are implemented and checked. Use alphafold2_ptm.",
}


def _parse_numbers(flag: str, separator: str, example: str, text: str, count: int | None = None) -> tuple[int, ...]:
    parts = text.split(separator)
    if not all(re.fullmatch(r"\s*[0-9]{1,9}\s*", part) for part in parts) or len(parts) != (count or len(parts)):
        raise InputError(f"{flag} takes numbers like {example}; got {text!r}.")
    return tuple(map(int, parts))


def _saving(text: str, *arrays: Array) -> Any:
    """Return the field of a flag that saves arrays. The planner, predictor and writer all learn of them from here."""
    return field(default=False, metadata={Flag: Flag(RESULTS, text), Array: arrays})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """These are the user's choices for a fold. None leaves a choice to foldchunk, or at DeepMind's default."""

    model_type: str = setting(
        "auto",
        MODEL,
        "Which of DeepMind's networks to use. auto takes multimer v3 for a complex, and pTM for one chain.",
        choices=MODEL_TYPES,
    )
    num_models: int = setting(
        5,
        MODEL,
        "How many models to make, each with another of DeepMind's five sets of weights.",
        within=(1, len(MODEL_NUMBERS)),
        beyond="Use --num-seeds for more predictions.",
    )
    model_order: tuple[int, ...] = setting(
        MODEL_NUMBERS,
        MODEL,
        "Which sets of weights to use, in order.",
        metavar="1,3",
        parse=partial(_parse_numbers, "--model-order", ",", "1,3"),
    )
    num_recycle: int | None = setting(
        None,
        MODEL,
        "The most passes through the network after the first. Default: 20 for a complex, 3 for one chain.",
        within=(0, 1000),
        beyond="The default for a complex is 20.",
    )
    recycle_early_stop_tolerance: float | None = setting(
        None,
        MODEL,
        "Stop once a recycle changes distances by less than this, in Å; 0 never does. Default: 0.5 for multimer.",
        within=_NOT_NEGATIVE,
    )
    patience: int | None = setting(
        None,
        MODEL,
        "Stop a prediction once this many passes in a row have failed to improve its ranking score by more than 1 "
        "point out of 100, and write its best pass. Try 4.",
        metavar="K",
        within=(1, 1000),
    )
    num_seeds: int = setting(
        1,
        MODEL,
        "How many samples to make with each set of weights, each from another random seed.",
        within=(1, 10_000),
        beyond="To start from a particular seed, use --random-seed.",
    )
    random_seed: int = setting(0, MODEL, "The first seed. Further seeds count up from it.", within=(0, 2**64 - 1))
    max_msa: tuple[int | None, int | None] | None = setting(
        None,
        MODEL,
        "How many rows of the alignment a pass reads in detail, and how many more it reads briefly. Default: "
        "DeepMind's, such as 508:2048.",
        metavar="CENTRES:EXTRA",
        parse=partial(_parse_numbers, "--max-msa", ":", "508:2048", count=2),
    )
    msa_noise: bool = setting(
        True, MODEL, "Take the alignment's rows in order and hide nothing, so that the seed does not matter."
    )
    data: Path | None = setting(
        None,
        MODEL,
        "The folder whose params/ holds the weights. Default: $FOLDCHUNK_DATA, or ~/.cache/foldchunk.",
        metavar="DIR",
    )
    untrained: bool = setting(False, MODEL, "Use random weights, to try the commands. The structures mean nothing.")

    search: AlignmentOptions = field(default_factory=AlignmentOptions)

    initial_guess: Path | None = setting(
        None,
        STEERING,
        "Start the first pass from this structure. With no FILE, INPUT itself is the structure. "
        "From a folder, each job takes the file that has its name.",
        metavar="[FILE]",
    )
    complex_template: Path | tuple[Path, ...] | None = setting(
        None,
        STEERING,
        "Show the network how the chains of this structure lie together. "
        "Repeat the flag for each known part of an assembly.",
        metavar="FILE",
        repeated=True,
    )
    use_dropout: bool = setting(False, STEERING, "Turn on AlphaFold's dropout, for more varied samples.")
    keep_state: bool = setting(
        False,
        STEERING,
        "Keep the end of each prediction on disk, so that a rerun with a higher --num-recycle goes on from there.",
    )

    device: str | None = setting(
        None, DEVICES, "What to fold on. Default: cuda if there is a GPU.", choices=("cuda", "cpu")
    )
    gpus: int = setting(
        1,
        DEVICES,
        "How many GPUs share each prediction. Use it for a complex that one GPU cannot hold.",
        within=(1, 1024),
        beyond="It counts the GPUs that share one prediction.",
    )
    workers: int = setting(
        1,
        DEVICES,
        "How many predictions run side by side, each on GPUs of its own.",
        within=(1, 1000),
        beyond="It counts the predictions that run at the same time.",
    )
    precision: str | None = setting(
        None,
        DEVICES,
        "The format of the numbers. Default: bf16 where the GPU has it, otherwise fp16, and fp32 on a CPU.",
        choices=PRECISIONS,
    )
    memory_limit: int | None = setting(  # bytes
        None,
        DEVICES,
        "The most memory to use on each GPU, such as 20GiB. On a CPU it covers the arrays, and not Python itself.",
        metavar="SIZE",
        within=_POSITIVE,
        parse=parse_size,
    )
    kernels: str = setting(
        "auto",
        DEVICES,
        "Which code computes. triton is the fast code, and fails where auto would fall back to torch.",
        choices=("auto", "triton", "torch"),
    )

    rank: str = setting(
        "auto",
        RESULTS,
        "The score that puts models in order. auto takes plddt for one chain, and for a complex multimer, "
        "which is 80 × ipTM + 20 × pTM.",
        choices=RANK_METRICS,
    )
    stop_at_score: float = setting(
        100.0, RESULTS, "Skip a job's remaining models once one reaches this score, out of 100.", within=_NOT_NEGATIVE
    )
    give_up_below: float | None = setting(
        None,
        RESULTS,
        "Skip a job's other models if its first has a ranking score, of 0 to 100, under this.",
        metavar="SCORE",
        within=(0, 100),
    )
    calc_extra_ptm: bool = setting(
        False, RESULTS, "Add actifpTM, ipTM for each pair and pTM for each chain to the scores file."
    )
    use_probs_extra: bool = setting(
        True,
        RESULTS,
        "In actifpTM, count only the residues that probably touch the other chain, and weight them all alike.",
    )
    save_recycles: bool = _saving("Save the structure after every pass.")
    save_single_representations: bool = _saving(
        "Save the first row of the MSA representation, as an array [N, 256].",
        Array("single", "single_repr", (256,), over_pairs=False),
    )
    save_pair_representations: bool = _saving(
        "Save the pair representation, as a very large array [N, N, 128].", Array("pair", "pair_repr", (128,))
    )
    save_distogram: bool = _saving(
        "Save the logits of the distances [N, N, 64], and the probability of a contact within 8 Å [N, N].",
        Array("contacts", "contacts"),
        Array("distogram", "distogram", (64,), member="logits", beside={"bin_edges": DISTOGRAM_BIN_EDGES}),
    )
    pae_json: bool = setting(False, RESULTS, "Write the predicted aligned error as JSON at any length.")
    skip_output: tuple[str, ...] = setting(
        (), RESULTS, f"Leave out any of: {', '.join(SKIPPABLE_OUTPUTS)}.", metavar="msa,plots", parse=str
    )
    zip: bool = setting(False, RESULTS, "Pack each finished job into JOB.result.zip.")
    overwrite_existing_results: bool = setting(False, RESULTS, "Compute finished models again.")
    discard_checkpoints: bool = setting(
        False,
        RESULTS,
        "Free disk space. This deletes the unfinished work that runs with other settings saved for these jobs. It also "
        "deletes what --keep-state saved, unless you give that flag again. Finished models stay.",
    )

    num_relax: int = setting(0, RELAXATION, "Relax this many of the best models with OpenMM.", within=_NOT_NEGATIVE)
    relax_timeout: float = setting(
        1800.0, RELAXATION, "The seconds that each relaxation may take.", within=(0, _MAX_SECONDS)
    )
    relax_max_iterations: int = setting(
        2000, RARE, "The most steps in each round of relaxation; 0 sets no limit.", within=(0, _MAX_STEPS)
    )
    relax_tolerance: float = setting(
        2.39, RARE, "Stop relaxing below this force, in kcal/mol/nm.", within=_NOT_NEGATIVE
    )
    relax_stiffness: float = setting(
        10.0,
        RARE,
        "The stiffness of the springs that hold atoms during relaxation, in kcal/mol/Å².",
        within=_NOT_NEGATIVE,
    )
    relax_max_outer_iterations: int = setting(
        3,
        RARE,
        "The most rounds of relaxation. A further round frees the residues that still overlap or are badly bonded.",
        within=(1, 1000),
    )

    checkpoint_interval: float = setting(
        Unchosen(1800),
        RARE,
        "The seconds between checkpoints. The default depends on what saving costs, and is seldom more than 1800.",
        within=_NOT_NEGATIVE,
    )
    rank_timeout: float = setting(
        600.0, RARE, "The seconds that the GPUs of one prediction wait for one another.", within=(1, _MAX_SECONDS)
    )
    schedule: str | None = setting(
        None,
        RARE,
        "The order of the work, which trades memory for time. Default: the fastest that fits.",
        choices=SCHEDULES,
    )
    block_rows: int | None = setting(
        None,
        RARE,
        "Work on this many rows at a time, whatever the memory. With --schedule, it makes a run repeatable to the bit.",
        within=_POSITIVE,
    )

    @property
    def asked_checkpoint_interval(self) -> float | None:
        return None if isinstance(self.checkpoint_interval, Unchosen) else self.checkpoint_interval

    def __post_init__(self) -> None:
        """Normalize and check the fields. Paths may be given as text, and tuples as lists."""
        if self.data == "":
            object.__setattr__(self, "data", None)
        normalize(self)
        given = () if self.complex_template is None else self.complex_template
        files = [
            as_path("--complex-template", each) for each in (given if isinstance(given, list | tuple) else [given])
        ]
        object.__setattr__(self, "complex_template", files[0] if len(files) == 1 else tuple(files) or None)
        skipped = self.skip_output.replace(",", " ").split() if isinstance(self.skip_output, str) else self.skip_output
        object.__setattr__(self, "skip_output", tuple(skipped or ()))

        if isinstance(self.model_type, str) and self.model_type in _OTHER_MODELS:
            raise InputError(f"--model-type {self.model_type} is not supported. {_OTHER_MODELS[self.model_type]}")
        for output in self.skip_output:
            _check_choice("skip_output", output, SKIPPABLE_OUTPUTS)
        for each, flag in declared(self):
            value = getattr(self, each.name)
            if flag.choices:
                _check_choice(each.name, value, flag.choices)
            elif flag.within and not (value is None and each.default is None):
                object.__setattr__(self, each.name, checked_number(each, value))
        if not isinstance(self.search, AlignmentOptions):
            raise InputError(
                "search must be an AlignmentOptions, such as AlignmentOptions(msa_mode='single_sequence')."
            )
        check_values(self.search)
        _check_model_order(self.model_order)
        _check_max_msa(self.max_msa)


FLAG_OF = {each.name: spellings_of(each)[0] for each in (*fields(Settings), *fields(AlignmentOptions))}
# Of each flag that saves something which only a prediction can give, the arrays among that.
SAVED_BY: dict[str, tuple[Array, ...]] = {
    each.name: each.metadata[Array] for each in fields(Settings) if Array in each.metadata
}
ARRAYS = {array.name: array for array in (PAE, *itertools.chain(*SAVED_BY.values()))}


def arrays_for(settings: Settings) -> tuple[Array, ...]:
    """Return the arrays to save: the PAE, and those that are asked for."""
    return PAE, *(array for name, arrays in SAVED_BY.items() if getattr(settings, name) for array in arrays)


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value is not None and value not in tuple(choices):
        raise InputError(f"{FLAG_OF[name]} must be one of {', '.join(choices)}; got {value!r}.")


def _check_model_order(order: Any) -> None:
    valid = isinstance(order, Collection) and all(number in MODEL_NUMBERS for number in order)
    if not valid or not order or len(set(order)) < len(order):
        raise InputError(f"--model-order needs distinct numbers from 1 to 5, such as 1,3; got {order!r}.")


def _check_max_msa(pair: Any) -> None:
    if pair is None:
        return
    if not isinstance(pair, Collection) or len(pair) != 2 or not all(isinstance(n, Integral | None) for n in pair):
        raise InputError(f"max_msa must be a pair such as (508, 2048); got {pair!r}.")
    centres, extra = pair
    if (centres is not None and centres < 1) or (extra or 0) < 0:
        raise InputError("--max-msa needs at least one cluster centre, and no negative number of extra rows.")
    if max(centres or 0, extra or 0) > _MAX_MSA_ROWS:
        raise InputError(f"--max-msa can ask for at most {_MAX_MSA_ROWS:,} rows of each kind.")


def default_data_dir() -> Path:
    chosen = os.environ.get("FOLDCHUNK_DATA")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("foldchunk")


def data_dir(settings: Settings) -> Path:
    """Return the folder that holds params/. Naming params/ itself is a common slip, and means the same."""
    folder = settings.data or default_data_dir()
    return folder.parent if folder.name == "params" and any(folder.glob("params_model_*.npz")) else folder


def models_for(settings: Settings, chains: int) -> list[ModelId]:
    """Return the predictions of one job, in the order they run."""
    model_type = settings.model_type
    if model_type == "auto":
        model_type = "alphafold2_multimer_v3" if chains > 1 else "alphafold2_ptm"
    seeds = range(settings.random_seed, settings.random_seed + settings.num_seeds)
    return [
        ModelId(model_type, number, seed) for seed in seeds for number in settings.model_order[: settings.num_models]
    ]


def config_for(settings: Settings, model: ModelId) -> FrozenConfigDict:
    return model_config(
        model.model_type,
        model.number,
        max_msa=settings.max_msa and (settings.max_msa[0], settings.max_msa[1]),
        recycles=settings.num_recycle,
        early_stop_tolerance=settings.recycle_early_stop_tolerance,
        msa_noise=settings.msa_noise,
        use_dropout=settings.use_dropout,
    )
