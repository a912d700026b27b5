"""What a user has changed in a result is never lost."""

import json
import os
import zipfile

import gemmi
import pytest

from foldchunk.base.errors import ClaimLostError
from foldchunk.base.locks import if_free
from foldchunk.outputs.formats.scores import readable_json

pytestmark = pytest.mark.usefixtures("blank_plots")
MINE = b"my_own_remark"


def add_category(path):
    path.write_bytes(path.read_bytes() + b"_" + MINE + b".text hello\n")


def save_with_gemmi(path):
    document = gemmi.cif.read(str(path))
    document[0].set_pair(f"_{MINE.decode()}.text", "hello")
    document.write_file(str(path))


def dump_again(path):
    path.write_text(json.dumps({**json.loads(path.read_text()), MINE.decode(): 1}))


def add_column(path):
    path.write_bytes(b"".join(line + b"," + MINE + b"\r\n" for line in path.read_bytes().splitlines()))


def append(path):
    path.write_bytes(path.read_bytes() + b"REMARK " + MINE + b"\n")


def prepend(path):
    path.write_bytes(MINE + path.read_bytes())


def change_a_cell(path):
    path.write_bytes(path.read_bytes().replace(b"A test", MINE))


STILL_WHOLE = [
    ("*rank_001*.cif", add_category),
    ("*rank_001*.cif", save_with_gemmi),
    ("*rank_001*.pdb", append),
    ("*scores_rank_001*", dump_again),
    ("*record*_1_seed*", dump_again),
    ("job_interfaces.csv", add_column),
    ("job_summary.json", dump_again),
    ("*aligned_error*", dump_again),
    ("job.done.txt", append),
    ("job_pae.png", prepend),
]
REWRITTEN = [("job_interfaces.csv", prepend), ("job_plddt.png", append), ("results.csv", change_a_cell)]


def finished_job(make_job, **settings):
    job = make_job(names=["bait", "prey"], **settings)
    job.write(1, iptm=0.9)
    job.finish(1)
    job.close()
    return job


def as_release_0_2_left_it(job):
    """It recorded no checksums."""
    for path in [*job.outdir.glob("*record*"), job.outdir / "job_summary.json"]:
        path.write_text(readable_json({k: v for k, v in json.loads(path.read_text()).items() if k != "checksums"}))
    for path in job.outdir.iterdir():
        os.utime(path, (1e9, 1e9))


def holds_my_remark(job):
    return any(MINE in path.read_bytes() for path in job.outdir.rglob("*") if path.is_file())


def same_again(job):
    return job.again(), [1]


def one_more_model(job):
    job = job.again()
    job.writer.reopen()
    job.write(2, iptm=0.95)
    return job, [1, 2]


def other_names(job):
    return job.again(names=["capsid", "portal"]), [1]


def overwritten(job):
    job = job.again()
    job.writer.reopen()
    job.write(1, overwrite=True, iptm=0.1)
    return job, [1]


def other_settings(job):
    job = job.again()
    job.write(1, key="other", iptm=0.1)
    return job, [1]


RERUNS = [same_again, one_more_model, other_names, overwritten, other_settings]


def rerun(how, job):
    again, numbers = how(job)
    again.finish(*numbers)
    again.close()


@pytest.mark.parametrize(("pattern", "edit"), STILL_WHOLE)
def test_an_edited_file_that_still_says_everything_stays_as_it_is(pattern, edit, make_job, caplog):
    job = finished_job(make_job)
    edit(next(job.outdir.glob(pattern)))
    edited = job.contents()
    rerun(same_again, job)
    assert job.contents() == edited and not job.names("superseded") and "damaged" not in caplog.text


@pytest.mark.parametrize(("legacy", "spared"), [(False, ()), (True, ()), (True, ("record", "done"))])
@pytest.mark.parametrize("how", RERUNS)
def test_no_rerun_loses_an_edit(how, legacy, spared, make_job):
    job = finished_job(make_job)
    if legacy:
        as_release_0_2_left_it(job)
    edited = set()
    for pattern, edit in [*STILL_WHOLE[1:], *REWRITTEN[1:]]:
        if not any(word in pattern for word in spared):
            edit(path := next(job.outdir.glob(pattern)))
            edited.add(path.read_bytes())
    rerun(how, job)
    assert edited <= {path.read_bytes() for path in job.outdir.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("pattern", "edit"), REWRITTEN)
def test_a_file_that_no_longer_says_everything_is_kept_and_written_again(pattern, edit, make_job, caplog):
    job = finished_job(make_job)
    before = job.contents()
    edit(job.outdir / pattern)
    rerun(same_again, job)
    assert job.contents() == before and MINE in (job.outdir / "superseded" / pattern).read_bytes()
    assert f"That version is kept as {job.outdir / 'superseded' / pattern}" in caplog.text


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("how", RERUNS[:4])
def test_no_copy_is_kept_of_files_that_nobody_changed(how, legacy, make_job):
    job = finished_job(make_job)
    if legacy:
        as_release_0_2_left_it(job)
    rerun(how, job)
    assert not job.names("superseded")


@pytest.mark.parametrize("rank", ["auto", "ptm"], ids=["stays zipped", "is unzipped"])
def test_work_on_a_file_from_a_zipped_job_is_kept(rank, make_job):
    job = finished_job(make_job, zip=True)
    with zipfile.ZipFile(job.outdir / "job.result.zip") as archive:
        archive.extractall(job.outdir)
    add_category(next(job.outdir.glob("*.cif")))
    job.again(zip=True, rank=rank).finish(1)
    assert holds_my_remark(job) and len(job.names("superseded/*")) == 1


def test_a_file_added_to_the_zip_is_kept(make_job):
    job = finished_job(make_job, zip=True)
    with zipfile.ZipFile(job.outdir / "job.result.zip", "a") as archive:
        archive.writestr("notes.txt", MINE)
    job.again(zip=True, rank="ptm").finish(1)
    assert holds_my_remark(job)


def test_a_writer_that_loses_its_claim_while_it_drafts_changes_nothing(make_job, monkeypatch):
    job = finished_job(make_job)
    before, again, claim = job.contents(), job.again(), job.scratch / "claim"
    monkeypatch.setattr(os, "fsync", lambda _: claim.unlink(missing_ok=True))
    with if_free(claim) as token, pytest.raises(ClaimLostError):
        again.writer.leases = (token,)
        again.write(1, key="older")
    assert job.contents() == before and not job.names("superseded")
