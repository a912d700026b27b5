"""Read a command line that was written for ColabFold, AlphaFold or FastFold. Values are never changed."""

from collections import deque
from itertools import pairwise
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError
from foldchunk.base.text import split_name
from foldchunk.cli.display import notice
from foldchunk.structures.reading import STRUCTURE_SUFFIXES

_COMMANDS = ("fold", "plan", "msa")
_DEBUG = ("--debug", "--debug-logging")
_TRUTH_VALUES = ("1", "true", "yes", "on", "t", "0", "false", "no", "off", "f")
_PATH_METAVARS = ("FILE", "[FILE]", "DIR", "PATH")
_OVERRIDDEN = ("--data", "--output", "--plot")  # A wrapper script may set these, and its caller set them again.
_FOR_SEVERAL = {
    **dict.fromkeys(["--alignments", "--custom-template-path"], "Put the files in one folder, and give that."),
    "--initial-guess": "Save the parts together in one file, or give each as a --complex-template.",
    "--pdb-hit-file": "Join the tables into one file.",
    **dict.fromkeys(["--range", "--mutations"], "Join the parts of one chain with ',', and the chains with ':'."),
    "--copies": "Join the numbers for the chains with ':'.",
}

_FUSED = "fused kernels are the default wherever they run; see --kernels"
# Flag: whether it takes a value, and why leaving it out changes no result.
_NEEDLESS = {
    "--compile-mode": (True, "there is no model to compile"),
    "--custom-template-cache-path": (True, "templates need no database"),
    "--disable-unified-memory": (False, "unified memory is never used"),
    "--kernel-backend": (True, _FUSED),
    "--no-use-fast-kernels": (False, _FUSED),
    "--recompile-padding": (True, "a new length needs no recompilation"),
    "--sort-queries-by": (True, "jobs run, and are numbered, in input order"),
    "--use-fast-kernels": (False, _FUSED),
    "--use-gpu-relax": (False, "OpenMM takes the fastest platform that it has"),
    "--use-pallas": (False, _FUSED),
}

_REFUSED = {
    "--af3-json": "It reads AlphaFold 3's JSON but prepares no input for other programs. "
    "`foldchunk msa` saves the alignments.",
    "--disable-cluster-profile": "The models were trained with these profiles, and a run without them has not been "
    "checked against AlphaFold. For more varied samples use --use-dropout or a smaller --max-msa.",
    "--num-ensemble": "An ensemble above 1 multiplies the time and adds a second pair tensor, for a small gain. "
    "Use --num-seeds for more samples.",
}

_OTHER_PROGRAMS_FLAGS = {
    **dict.fromkeys(
        ["--chunk-size", "--inplace", "--long-sequence-inference"],
        "Chunks are sized from free memory, or from --memory-limit.",
    ),
    **dict.fromkeys(["--fasta-paths", "--output-dir"], "Write `foldchunk fold INPUT OUTDIR`."),
    **dict.fromkeys(
        ["--data-dir", "--param-path", "--jax-param-path"], "Use --data with the folder that holds params/."
    ),
    **dict.fromkeys(["--model-preset", "--model-name", "--config-preset"], "Use --model-type and --model-order."),
    **dict.fromkeys(["--use-precomputed-msas", "--use-precomputed-alignments"], "Use --alignments DIR."),
    "--num-multimer-predictions-per-model": "Use --num-seeds.",
    "--models-to-relax": "Use --num-relax.",
}

# ColabFold takes any start of a flag that is its alone. Flags that only we have must not spoil that.
_SHARED = (
    "amber calc-extra-ptm custom-template-path data debug-logging host-url initial-guess jobname-prefix "
    "local-pdb-path max-extra-seq max-msa max-seq max-template-date max-template-hits model-order model-type "
    "msa-mode msa-only no-use-probs-extra num-models num-recycle num-relax num-seeds overwrite-existing-results "
    "pair-mode pair-strategy pdb-hit-file random-seed rank recycle-early-stop-tolerance relax-max-iterations "
    "relax-max-outer-iterations relax-stiffness relax-tolerance save-all save-pair-representations save-recycles "
    "save-single-representations skip-output stop-at-score templates use-dropout zip"
)
COLABFOLD_FLAGS = (*(f"--{name}" for name in _SHARED.split()), *_NEEDLESS, *_REFUSED)


def translate(words: list[str], command: Any) -> tuple[list[str], bool]:
    """Return the words as Typer's `command` needs them, and whether tracebacks were asked for."""
    kept: list[str] = []
    paths: list[str] = []
    remaining, debug, foreign, bare_guess = deque(words), False, False, None
    while remaining:
        word = remaining.popleft()
        if word == "--":
            paths += remaining
            kept += [word, *remaining]
            break
        if not word.startswith("--"):
            if word in getattr(command, "commands", ()):
                command, foreign = command.commands[word], not kept and word in _COMMANDS
            else:
                paths.append(word)
            kept.append(word)
            continue

        takes_value = _flags_of(command)
        typed, equals, value = word.partition("=")
        flag = typed.replace("_", "-")
        if foreign and flag not in takes_value:
            flag = _expand_abbreviation(flag)
        if flag in _DEBUG:
            debug = True
        elif flag == "--initial-guess" and not equals and (not remaining or remaining[0].startswith("-")):
            bare_guess = len(kept)
        elif flag in takes_value:
            kept.append(f"{flag}{equals}{value}")
            if takes_value[flag] and not equals and remaining:
                kept.append(remaining.popleft())
        elif not foreign or not _drop_foreign_flag(flag, typed, value if equals else None, remaining):
            kept.append(word)  # Typer reports it.
    if bare_guess is not None and paths:
        kept.insert(bare_guess, f"--initial-guess={_input_as_guess(paths[0])}")
    elif bare_guess is not None:
        kept.append("--initial-guess")
    _check_repeats(kept, command)
    return kept, debug


def _check_repeats(words: list[str], command: Any) -> None:
    """Refuse several files or changes for a flag that takes one, since Typer would drop all but the last in silence."""
    neighbours = ((word.partition("="), following) for word, following in pairwise([*words, ""]))
    given = [(flag, value if equals else following) for (flag, equals, value), following in neighbours]
    for option in command.params:
        flag, values = option.opts[0], [value for name, value in given if name in option.opts]
        if option.multiple or len(set(values)) < 2:
            continue
        if flag in _OVERRIDDEN:
            notice(f"{flag} is given more than once, and only the last is used: {values[-1]}.")
        elif flag in _FOR_SEVERAL or option.metavar in _PATH_METAVARS:
            remedy = _FOR_SEVERAL.get(flag, "Give one.")
            raise InputError(f"{flag} takes one value, and is given {' and '.join(values)}. {remedy}")


def _flags_of(command: Any) -> dict[str, bool]:
    """Return each spelling of a flag, and whether a value follows it."""
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    return {name: not option.is_flag for option in options for name in (*option.opts, *option.secondary_opts)}


def _expand_abbreviation(flag: str) -> str:
    matches = [name for name in COLABFOLD_FLAGS if name.startswith(flag)]
    return matches[0] if len(matches) == 1 else flag


def _drop_foreign_flag(flag: str, typed: str, value: str | None, remaining: deque[str]) -> bool:
    """Drop a needless flag with its value. Refuse one that asks for something we lack, with advice."""
    takes_value = flag == "--num-ensemble" or _NEEDLESS.get(flag, (False,))[0]
    if (
        value is None
        and remaining
        and (takes_value or (flag == "--use-pallas" and remaining[0].lower() in _TRUTH_VALUES))
    ):
        value = remaining.popleft()
    if flag in _NEEDLESS:
        notice(f"{flag} is not needed: {_NEEDLESS[flag][1]}.")
        return True
    if flag == "--num-ensemble" and value == "1":
        return True
    if reason := _REFUSED.get(flag) or _OTHER_PROGRAMS_FLAGS.get(flag):
        raise InputError(f"foldchunk has no {typed}. {reason}")
    return False


def _input_as_guess(source: str) -> str:
    """Return the input as the initial guess, if it is a structure or a folder with one for each job."""
    path = Path(source)
    is_file = path.is_file() or (path.suffix and not path.exists())
    if is_file and split_name(path)[1] not in STRUCTURE_SUFFIXES:
        raise InputError(f"--initial-guess needs a PDB or mmCIF file after it, since the input {source} is not one.")
    return source
