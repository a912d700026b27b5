"""One random complex, written in every format and saved in many ways, is read back the same."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import random
from string import ascii_uppercase

import gemmi
import numpy as np
import pytest
import zstandard

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DATA_BYTES, Embedded, read_lines
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.features import Residues
from foldchunk.protein.residues import ALPHABET, UNKNOWN
from tests.search.structures import pdb_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


def table(rng, *rows):
    text = io.StringIO()
    text.write(rng.choice(["", "Jobs for Zoë\n\n"]))
    titles = [rng.choice([str.lower, str.upper, str.title])(title) for title in rows[0]]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator="\n")
    writer.writerows([titles, [""] * len(titles), *rows[1:], []])
    return text.getvalue()


def texts(rng, written):
    """File names and contents. A sample sheet comes after the file that it names."""
    case = rng.choice([str.lower, str.upper])
    chains = [chain for chain, count in written for _ in range(count)]
    joined, counts = ":".join(case(chain) for chain, _ in written), ":".join(str(count) for _, count in written)
    lengths, copies = ",".join(str(len(chain)) for chain, _ in written), counts.replace(":", ",")
    query = "".join(chain for chain, _ in written)
    lettered = dict(zip(ascii_uppercase, chains, strict=False))
    structure = gemmi.read_pdb_string(pdb_text(lettered))
    structure.setup_entities()
    proteins = [{"protein": {"id": list(ascii_uppercase[:count]), "sequence": case(c)}} for c, count in written]
    counted = [{"proteinChain": {"sequence": chain, "count": count}} for chain, count in written]
    return {
        "repeated.fasta": "".join(f">protéine\n{case(chain)}\n\n" for chain in chains),
        "colons.fasta": f">protéine\n{':'.join(chains)}",
        "copies.fasta": "".join(f">protéine copies={count}\n{case(chain)}\n" for chain, count in written),
        "both.fasta": f">protéine copies={counts}\n{joined}\n",
        "boltz.fasta": "".join(f">{name}|protein\n{chain}\n" for name, chain in lettered.items()),
        "chai.fasta": "".join(f">protein|name={name}\n{chain}\n" for name, chain in lettered.items()),
        "colons.csv": table(rng, ["id", "sequence"], ["protéine", ":".join(chains)]),
        "copies.csv": table(rng, ["copies", "sequence", "name"], [counts, joined, "protéine"]),
        "sheet.csv": table(rng, [rng.choice(["id", "sequence"]), "fasta"], ["T1", "copies.fasta"]),
        "x.a3m": f"#{lengths}\t{copies}\n>protéine\n{query}\n>gaps\n{query[0].ljust(len(query), '-')}\n",
        "af3.json": json.dumps({"name": "protéine", "sequences": proteins}, indent=4, ensure_ascii=False),
        "server.json": json.dumps([{"sequences": counted}]),
        "x.pdb": pdb_text(lettered),
        "x.cif": structure.make_mmcif_document().as_string(),
    }


@pytest.mark.parametrize(
    "seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(7, 140))]
)
def test_every_format_gives_the_same_complex(tmp_path, seed):
    rng = random.Random(seed)
    sequences = ["".join(rng.choices(ALPHABET[:UNKNOWN], k=rng.randint(5, 90))) for _ in range(rng.randint(1, 4))]
    written = [(chain, rng.randint(1, 4)) for chain in sequences]
    chains = tuple(chain for chain, count in written for _ in range(count))

    residues = vars(Residues.of(chains))
    arrays = {**residues, "msa": residues["aatype"][None], "deletion_matrix": 0 * residues["aatype"][None]}
    np.savez(tmp_path / "x.npz", **arrays)
    (tmp_path / "x.pkl").write_bytes(rng.choice(COMPRESSORS)(pickle.dumps(arrays)))
    files, encoding = texts(rng, written), ENCODINGS[seed % len(ENCODINGS)]
    if encoding == "utf-32":
        del files["x.a3m"]  # It is refused, as the next test shows.
    for name, text in files.items():
        content = text.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode(encoding)
        (tmp_path / name).write_bytes(rng.choice(COMPRESSORS)(content))

    for name in [*files, "x.npz", "x.pkl"]:
        (job,) = read_jobs(tmp_path / name)
        assert job.chains == chains, name
        title = "prot\ufffdine" if (name, encoding) == ("x.a3m", "cp1252") else "protéine"
        assert title in job.description or "protéine" not in files.get(name, ""), name
    (job,) = read_jobs({"x": sequences}, copies=[count for _, count in written])
    assert job.chains == chains


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_the_nuls_of_a_wide_encoding_are_not_taken_for_the_start_of_another_chain(read, encoding):
    with pytest.raises(InputError, match=r"line 1: .* Save the file as UTF-8"):
        read("x.a3m", ">query\nMKTAYIAK\n>12\nMKTAYIAR\n".encode(encoding))


@pytest.mark.parametrize("name", ["TNFα–IL1β", "Δ12", "β-barrel", "白蛋白", "5 €"])
def test_utf8_names_are_not_taken_for_another_encoding(read, name):
    sequence = "YKNTARICGENSIPVEWIAHQKGPGDFYYR"
    assert read("x.fasta", f">{name}\r\n{sequence}\r\n")[0].description == name
    assert read("x.csv", f"id,sequence\r\n{name},{sequence}\r\n")[0].description == name


def test_an_accent_far_down_a_windows_file_is_read(read):
    text = "# ordinary text\n" * 20_000 + ">café\nGG\n"
    assert read("x.fasta", text.encode("cp1252"))[0].description == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("piece", range(1, 6))
def test_streamed_lines_and_their_numbers_do_not_depend_on_where_pieces_end(monkeypatch, encoding, piece):
    monkeypatch.setattr("foldchunk.base.text._PIECE", piece)
    source = Embedded("x", "café\r\n\r\n白蛋白\rGG\n\ufeffAA\r\r\nlast".encode(encoding))
    assert list(read_lines(source, MAX_DATA_BYTES)) == [(1, "café"), (3, "白蛋白"), (4, "GG"), (5, "AA"), (7, "last")]


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_is_refused_without_a_warning_about_its_encoding(read, caplog, content):
    with pytest.raises(InputError, match="holds no sequences"):
        read("x.fasta", content)
    assert not caplog.text
