"""What release 0.1 stored is still recognised."""

from foldchunk.config import model_config
from foldchunk.engine.batch import result_key
from foldchunk.inputs import job_from_sequences
from foldchunk.prediction import ModelId
from foldchunk.search import AlignmentOptions, prepare_features


def test_the_key_of_a_result_never_changes():
    job = job_from_sequences("job", ["ACDEF", "GHIK", "ACDEF"])
    digest = prepare_features(job, AlignmentOptions(msa_mode="single_sequence"), monomer=False).digest()
    model = ModelId("alphafold2_multimer_v3", 1, 0)
    assert (
        result_key(digest, "0" * 64, model_config(model.model_type, 1), model, "bf16")
        == "96610b098d52f62249cdd00d96857264b6c05c26940c799cf40aaacbe4541e8f"
    )
