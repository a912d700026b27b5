"""Other people's programs for ColabFold's folders, on one that a real run wrote."""

import json
import os
import subprocess

import pytest

from foldchunk import AlignmentOptions, Settings, fold
from tests.paths import PROGRAMS


@pytest.mark.skipif(
    "FOLDCHUNK_TEST_READERS" not in os.environ,
    reason="FOLDCHUNK_TEST_READERS is not a Python that has af-analysis and foldmetrics",
)
def test_af_analysis_and_foldmetrics_read_a_result_folder(tmp_path, small_data):
    jobs = {"pair": {"Query": "MKTAYIAK", "prey": "GSHMW"}, "triple": ["MKTAY", "GSH", "GSH"]}
    search = AlignmentOptions(msa_mode="single_sequence")
    settings = Settings(
        data=small_data, model_order=(1,), num_seeds=2, num_recycle=1, save_recycles=True, search=search
    )
    models = [model for job in fold(jobs, tmp_path, settings) for model in job.models]
    output = subprocess.check_output(
        [os.environ["FOLDCHUNK_TEST_READERS"], PROGRAMS / "read_with_other_tools.py", tmp_path], text=True
    )
    from_log, from_files = json.loads(output.splitlines()[-1])

    rows = {row["pdb"]: row for row in from_log}
    assert len(from_log) == len(from_files) == len(models) == 4
    for model in models:
        row = rows[str(model.pdb_path)]
        assert (row["data_file"], row["recycle"], row["seed"]) == (str(model.scores_path), 1, model.model.seed)
        assert [row["pLDDT"], row["pTM"], row["ipTM"]] == pytest.approx(
            [model.mean_plddt, model.ptm, model.iptm], rel=0.01
        )
    assert sorted(row["iptm"] for row in from_files) == sorted(round(model.iptm, 4) for model in models)
