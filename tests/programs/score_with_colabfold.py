"""Prints ColabFold's own interface scores for the logits in a file."""

import json
import sys

import numpy as np
from colabfold.alphafold.extra_ptm import get_chain_and_interface_metrics

given = np.load(sys.argv[1])
result = {
    "distogram": {"logits": given["distogram"]},
    "predicted_aligned_error": {"logits": given["error"], "breaks": np.linspace(0, 31, 63)},
}
print(json.dumps([get_chain_and_interface_metrics(result, given["asym_id"], soft) for soft in (True, False)]))
