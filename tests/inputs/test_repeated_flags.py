"""No flag that is given twice loses a file or a change in silence."""

import pytest
import typer

from foldchunk.base.errors import InputError
from foldchunk.cli.app import app
from foldchunk.cli.foreign_flags import translate

COMMAND = typer.main.get_command(app)


def translated(line):
    return translate(f"fold job.fasta out {line}".split(), COMMAND)[0]


@pytest.mark.parametrize(
    "flag",
    [
        *("--initial-guess", "--custom-template-path", "--pdb-hit-file", "--alignments", "--template-database"),
        *("--range", "--mutations", "--copies"),
    ],
)
def test_a_flag_for_one_value_is_refused_with_two(flag):
    with pytest.raises(InputError, match=f"{flag} takes one value, and is given a and b"):
        translated(f"{flag} a {flag}=b")
    assert translated(f"{flag} a {flag} a")[-1] == "a"


def test_other_spellings_count_too():
    with pytest.raises(InputError, match="--template-mmcif-dir takes one value"):
        translated("--local_pdb_path a --template-mmcif-dir b")


def test_the_folder_of_weights_may_be_overridden(capsys):
    assert translated("--data a --data b --database x --database y")[-1] == "y"
    assert "only the last is used: b" in capsys.readouterr().err


def test_a_bare_guess_is_the_input_folder(tmp_path):
    assert translate(["fold", str(tmp_path), "out", "--initial-guess"], COMMAND)[0][-1] == f"--initial-guess={tmp_path}"
