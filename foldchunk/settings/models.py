"""Read model settings from configs/models.yaml."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from ml_collections import FrozenConfigDict

from foldchunk.base.errors import InputError
from foldchunk.protein.features import MAX_TEMPLATES

MODEL_NUMBERS = (1, 2, 3, 4, 5)


@cache
def load_yaml(name: str) -> Any:
    return yaml.safe_load(files("foldchunk.configs").joinpath(name).read_bytes())


@cache
def model_config(
    model_type: str,
    number: int,
    *,
    max_msa: tuple[int | None, int | None] | None = None,
    recycles: int | None = None,
    early_stop_tolerance: float | None = None,
    msa_noise: bool = True,
    use_dropout: bool = False,
) -> FrozenConfigDict:
    """Return the settings of one model. An argument left as None keeps DeepMind's value."""
    document = load_yaml("models.yaml")
    settings = {**document["common"], **document["types"][model_type]}
    settings.update(msa_noise=msa_noise, use_dropout=use_dropout)
    settings.update(settings.pop("models").get(number, {}))
    msa_rows, extra_rows = max_msa or (None, None)
    chosen = {
        "msa_rows": msa_rows,
        "extra_rows": extra_rows,
        "recycles": recycles,
        "early_stop_tolerance": early_stop_tolerance,
    }
    settings.update({name: value for name, value in chosen.items() if value is not None})

    reserved = MAX_TEMPLATES if settings["layout"] == "monomer_ptm_templates" else 0
    settings["centres"] = settings.pop("msa_rows") - reserved
    settings["name"] = f"model_{number}_{settings.pop('suffix')}"
    if settings["centres"] < 1:
        raise InputError(
            f"--max-msa leaves {settings['name']} no cluster centre: it keeps {reserved} of its rows for "
            f"templates. Ask for at least {reserved + 1}."
        )
    return FrozenConfigDict(settings)
