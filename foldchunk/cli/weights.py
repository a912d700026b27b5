"""Define the command `weights`."""

from typing import Annotated, Any

import typer

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.units import format_size
from foldchunk.cli.display import display, stdout
from foldchunk.cli.options import settings_from, with_flags
from foldchunk.settings.fold import config_for, data_dir, models_for
from foldchunk.weights.catalog import FileStatus
from foldchunk.weights.download import ensure_params, verify_params


@with_flags("data", "model_type", "num_models", "model_order")
def weights(
    only_list: Annotated[bool, typer.Option("--list", help="Verify and list what is here; download nothing.")] = False,
    **flags: Any,
) -> None:
    """Download and check DeepMind's weights (CC BY 4.0). By default, the five sets of multimer v3."""
    settings, console = settings_from(flags), stdout()
    folder = data_dir(settings)
    if not only_list:
        with display() as progress:
            ensure_params(
                folder,
                [config_for(settings, model).name for model in models_for(settings, chains=2)],
                progress=progress,
            )
    files = verify_params(folder)
    console.print(f"{folder / 'params'}{':' if files else ' holds no parameter files.'}")
    for file in files:
        console.print(f"  {file.name:<22} {format_size(file.size):>10}  {file.status}")
    if damaged := [str(file.path) for file in files if file.status == FileStatus.DAMAGED]:
        raise FoldchunkError(f"Damaged: {', '.join(damaged)}. Delete and download again.")
