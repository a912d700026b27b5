"""Put a network together on a device, as a plan says."""

from collections.abc import Callable

from ml_collections import FrozenConfigDict

from foldchunk.model.initial_guess import starting_positions
from foldchunk.model.network import Network
from foldchunk.model.parameters import Parameters
from foldchunk.model.template_features import no_template_rows, template_features
from foldchunk.protein.features import Features
from foldchunk.runtime.context import Context
from foldchunk.runtime.sampling import sampled_depths
from foldchunk.runtime.sizes import Shape
from foldchunk.runtime.workspace import attempt


def make_network(
    features: Features, weights: Parameters, config: FrozenConfigDict, context_for: Callable[[Shape], Context]
) -> Network:
    residues = features.residues
    if weights.templates is None:
        templates = no_template_rows((), len(residues))
    else:
        templates = attempt(lambda: template_features(features, config))
    centres, extra_rows = sampled_depths(features.msa.depth, config)
    chains = int(residues.asym_id[-1]) + 1
    shape = Shape(
        len(residues),
        chains,
        centres,
        extra_rows,
        len(templates.row_mask),
        len(templates.distinct),
        config.multimer,
        config.use_dropout,
    )
    guess = features.steering.initial_guess
    start = None if guess is None else starting_positions(guess)
    return Network(context_for(shape), weights, config, residues, templates, start)
