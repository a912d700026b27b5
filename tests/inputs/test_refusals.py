"""A file that may mean another complex is refused, each refusal has a way past, and ordinary files get no warning."""

import json
import pickle

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from tests.paths import REFERENCE
from tests.search.structures import pdb_text
from tests.search.support import mutated

A = "MRILPISTIKGKLNEFVDAVSSTQDQITITKNGAPAAVLVMPYTVRFTTTARRDLHKLPPRILAAVVEFAFGMSEKLAVLGHTDQRIEAW"
B = "GSHMKELQDKVEELLSKNYHAEWQRLLDEMNK"
UNIPROT = "sp|P69905|HBA_HUMAN Hemoglobin subunit alpha OS=Homo sapiens OX=9606 GN=HBA1 PE=1 SV=2"
DNA = "ATGCGTACGTTAGC"


def short(value):
    return repr(value)[:40]


def a3m(query, name="query", top=""):
    return f"{top}>{name}\n{query}\n" + "".join(f">hit{seed}\n{mutated(query, 0.2, seed)}\n" for seed in range(3))


def entry(protein=(), item=(), **fields):
    return json.dumps({"sequences": [{"protein": {"sequence": A, **dict(protein)}, **dict(item)}], **fields})


def wrapped(width, between="\n"):
    return between.join(A[start : start + width] for start in range(0, len(A), width))


COPIES = (
    ":24",
    " x24",
    "_x24",
    " ×24",
    " 24x",
    " (x24) E. coli",
    " copies: 24",
    " 24 copies",
    " n=24",
    " 24-mer",
    " *24",
)
RANGES = ":41-85", "/41-85", "_41-85", " (41-85)", " (residues 41 to 85)", " region=41..85", " aa 41–85"
TITLES = [
    *((f"ring{text}", "copies=24 .* copies=1 ", "copies", "1") for text in (*COPIES, " stoichiometry=A24")),
    *((f"anti{text}", "range=41-85, or range=all", "range", "all") for text in RANGES),
    *(
        (title, "residue 10 is still K. Write mutations=K10E, or mutations=none", "mutations", "none")
        for title in ("anti K10E", "anti_K10E", "K10E", "anti [K10E]", "anti p.Lys10Glu", "anti K10E/L13A")
    ),
    *((f"ring{text}", "copies=24", "copies", "1") for text in ("_24mer", "_x24_v2", "-x24", " homooligomer=24")),
    *((f"anti{text}", "range=1-69", "range", "all") for text in ("_1-69", "(1-69)", "_aa1-69")),
    ("antiK10E", "mutations=K10E", "mutations", "none"),
    (f"{UNIPROT} x24", "copies=24", "copies", "1"),
    (f"{UNIPROT} K10E", "mutations=K10E", "mutations", "none"),
    ("sp|P69905|HBA_HUMAN_K10E Hemoglobin OS=Homo sapiens", "mutations=K10E", "mutations", "none"),
    ("sp|P69905|HBA_HUMAN/41-85", "range=41-85", "range", "all"),
    ("NP_000549.1 hemoglobin [Homo sapiens] K10E", "mutations=K10E", "mutations", "none"),
    ("1ABC_1|Chain A|Ferritin|Homo sapiens (9606) x24", "copies=24", "copies", "1"),
]


@pytest.mark.parametrize(("title", "remedy", "option", "value"), TITLES, ids=[each[0][-30:] for each in TITLES])
def test_a_title_that_describes_other_chains_is_refused_until_an_option_settles_it(
    read, caplog, title, remedy, option, value
):
    forms = {"x.fasta": f">{{}}\n{A}\n", "x.tsv": f"id\tsequence\n{{}}\t{A}\n", "x.a3m": a3m(A, "{}")}
    for name, form in (*forms.items(), ("x.json", entry(name="{}"))):
        with pytest.raises(InputError, match=f"(line [12]|first row|job 1): .*{remedy}"):
            read(name, form.replace("{}", title))
        assert read(name, form.replace("{}", title), **{option: value})[0].chains == (A,)
        assert read(name, form.replace("{}", f"{title} {option}={value}"))[0].chains == (A,)
    assert read("x.tsv", f"id\tsequence\t{option}\n{title}\t{A}\t{value}\n")[0].chains == (A,)
    for source in {title: [A]}, {"job": {title: A}}:
        with pytest.raises(InputError, match=remedy):
            read_jobs(source)
        assert read_jobs(source, **{option: value})[0].chains == (A,)
    assert not caplog.text


REFUSED = [
    *(("x.fasta", f">a {word}=2\n{A}\n", f"'{word}=' .* Write {meant}=") for word, meant in [
        ("copes", "copies"), ("Coppies", "copies"), ("rnage", "range"), ("mutatons", "mutations")
    ]),
    ("x.fasta", f">a K10E mutations=L13A\n{A}\n", "residue 10 is still K. Write mutations=L13A,K10E"),
    ("x.fasta", f">a K10E mutations=K10A\n{A}\n", "residue 10 is A. Write mutations=K10E"),
    ("x.fasta", f">a x2:b x3\n{A}:{B}\n", "copies=2:3"),
    ("x.fasta", f">PROKKA_12 Peptide chain release factor\n{DNA * 9}\n", "DNA or RNA"),
    ("x.csv", f"id,sequence\na,{A} SIINFEKL\n", "':' between"),
    ("x.csv", f"sequence,copies,stoichiometry\n{A},2,4\n{A},,unknown\n{A},,A4\n", "'stoichiometry' would be"),
    ("x.fasta", f">a x2:b\n{A}:{B}\n", "'x2'.*copies=2:1"),
    ("x.fasta", f">complex 2:4\n{A}:{B}\n", "copies=2:4"),
    ("x.fasta", f"#90\t24\n>ring\n{A}\n", "line 1.*copies="),
    ("x.fasta", f">ring\n# copies=24\n{A}\n", "line 2.*copies="),
    ("x.fasta", f">ring\n; range=1-20\n{A}\n", "line 2.*range="),
    *(("x.fasta", f">ring\n{text}\n", f"line {line}: the number 24 .*copies=24") for text, line in [
        (f"{A} x24", 2), (f"24 {A}", 2), (f"{wrapped(60)}\n24", 4), (f"{A}24:{B}", 2)
    ]),
    ("x.fasta", f">a\n{A} {B}\n", "line 2: .*':' between"),
    ("x.csv", f'id,sequence\na,"{A}\n{B}"\n', "':' between .* line break"),
    ("x.csv", f'id,sequence\na,"{B}\n{B}"\n', "':' between"),
    ("x.json", entry({"sequence": f"{A}\n{B}"}), "':' between"),
    *(("x.fasta", f">{header}\n{B}\n", "line 1: .*Move them to the next line") for header in (
        f"a {A[:20]}", f"anti{A[:20]}", f"a {A[:10]} {A[10:20]} {A[20:24]}", f"{UNIPROT} {A[:60]}", UNIPROT + A
    )),
    *(("x.fasta", f">a\n{A}\n{word}\n{B}\n", f"line 3: '{word.split()[0]}' is a word") for word in (
        "toxin", "TOXIN", "Chain B", "heat sink", "light"
    )),
    ("x.fasta", f">a\n{A.lower()}\ntoxin\n{B.lower()}\n", "'toxin' is a word"),
    ("x.fasta", f">a\n{A} mutant\n", "'mutant' is a word"),
    ("x.fasta", f">a\n{A}\np53\n{B}\n", "line 3: the number 53 .* header starts with '>'"),
    ("x.fasta", ">a\nMet Lys Val Ala\n", "three-letter"),
    ("x.fasta", f">a\n{A}\n>operator\n{DNA}\n", "line 3: 'operator' looks like DNA or RNA.*Remove it"),
    ("x.fasta", ">RNA peptide\nUGCA\n", "DNA or RNA"),
    ("x.fasta", f">lcl|NC_1.3_cds_1 [protein=leader peptide]\n{DNA * 3}R\n", "DNA or RNA"),
    ("x.csv", f"id,sequence\na,{A}:{'U' * 12}\n", "line 2: .*DNA or RNA"),
    ("x.json", entry({"sequence": DNA}), "DNA or RNA"),
    *(("x.csv", f"id,sequence,{title}\nx,{A},{cell}\n", f"'{title}' would be.*{fix}") for title, cell, fix in [
        ("partner", B, "':'"), ("partner", A, "':'"), ("other", B.lower(), "':'"), ("peptide", "GILGFVFTL", "':'"),
        ("stoichiometry", "A6", "'copies'"), ("how many", "6", "'copies'"), ("n_copies", "2.0", "'copies'"),
        ("oligomer", "dimer", "'copies'"), ("copes", "2", "'copies' misspelt"), ("ring", "x6", "'copies'"),
        ("msa", "a.a3m", "'a3mpath'"), ("template", "a.pdb", "'templatepath'"), ("smiles", "CCO", "only proteins"),
        ("variant", "K10E", "'mutations'"), ("domain", "41-85", "'range'"), ("n_copies", "180", "'copies'"),
        ("oligomer", "Homo 4-mer", "'copies'"), ("DnaK_seq", B, "':'"), ("peptide", "LRRASLG", "':'"),
    ]),
    ("x.csv", f"id,sequence,start,end\nx,{A},41,85\n", "'start' would be.*'range'"),
    ("x.csv", f"id,,sequence\nx,{B},{A}\n", "no title.*sequences"),
    ("x.csv", f"id,sequence,range,notes\nx,{A},1-20,31-40\n", "line 2: '31-40' lies beside .*quotes"),
    ("x.csv", f"id,sequence,fasta\nx,{A},b.fasta\n", "both a sequence and the file 'b.fasta'"),
    ("x.csv", f"Screen\ny,{B}\nid,sequence\nx,{A}\n", "line 2: .*below the header"),
    ("x.csv", f"y,GILGFVFTL\nid,sequence\nx,{A}\n", "line 1: .*below the header"),
    ("x.csv", f"key,sequence\n-1,{A}\n-1,{A}\n", "Boltz alignment"),
    *(("x.json", entry(**{key: value}), f"'{key}'.*'count'.* in the protein's entry") for key, value in [
        ("copies", 6), ("count", 6), ("stoichiometry", "A6"), ("unpairedMsaPath", "a.a3m"), ("ligands", ["ATP"]),
        ("partner", B), ("peptide", "SIINFEKL"),
    ]),
    ("x.json", entry(item={"count": 6}), "'count'.* in the protein's entry"),
    ("x.json", entry({"cont": "six"}), "'cont'. Write 'count'"),
    ("x.json", entry({"units": 6}), "'units'"),
    ("x.json", entry({"id": "A,B"}), "write a list"),
    ("x.json", entry({"unpairedMsaPath": "empty.a3m"}), "empty.a3m is empty, so its search failed"),
    ("x.a3m", a3m(A) + a3m(A[::-1]), "row 5, 'query', .*--alignments"),
    ("x.a3m", a3m(A, "101") + f">102\n{A[::-1]}\n", "row 5, '102', .*--alignments"),
    ("x.a3m", a3m(A, "ring copies=4", "#90\t2\n"), "copies are given both"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "text", "cause"), REFUSED, ids=[each[2][:40] for each in REFUSED])
def test_an_ambiguous_file_is_refused_with_its_place_and_a_remedy(read, tmp_path, name, text, cause):
    (tmp_path / "empty.a3m").touch()
    with pytest.raises(InputError, match=cause):
        read(name, text)


HEADERS = [
    UNIPROT,
    "sp|P12345|X_HUMAN Protein K10E isoform X2 41-85 OS=Homo sapiens OX=9606 PE=1 SV=2",
    "UniRef90_P69905 Hemoglobin subunit alpha n=25 Tax=Homininae TaxID=207598 RepID=HBA_HUMAN",
    "XP_011520.1 titin isoform X2 [Homo sapiens]",
    "lcl|NC_000913.3_prot_NP_414542.1_1 [gene=thrL] [location=19..85] [gbkey=CDS]",
    "ENSP00000269305.4 pep chromosome:GRCh38:17:21:85:-1 gene_symbol:TP53 description:p53 x2 [Source:HGNC;Acc:HGNC:11]",
    "1ABC_1|Chain A|Amyloid beta 17-42 K10E|Homo sapiens (9606)",
    "1abc_A mol:protein length:90  LYSOZYME K10E",
    "k141_1 # 2 # 81 # 1 # ID=1_1;partial=10;start_type=Edge",
    *("Amyloid beta 1-42", "HLA-A*02:01", "12-mer peptide", "90-mer", "Q9Y6K9/11-100", "PF1/101-200", "chr1:10-80"),
    *("14-3-3", "IL-2 2024-01-15", "design_3-12", "ring x1", "3xFLAG-p53", "6x His tag", "E10K", "G10K", "EGF|ligand"),
    *("CHLORAMPHENICOL ACETYLTRANSFERASE", A[:20], "x range=chr1:5-90", "A|PROTEIN|", "protein|name=binder"),
    *("T=0.1, sample=2, score=0.83, seq_recovery=0.41", "ribosomal protein L7A copy 2", "rank=1 species=human"),
    *("Mpox M1R", "10x Genomics clonotype1", "Nb21 CDR3=AARDYGSSWYPDYWGQ"),
]
ORDINARY = [
    *(("x.fasta", f">{header}\n{A}\n") for header in HEADERS),
    ("x.fasta", f">a\n  1 {wrapped(10, ' ')[:65].lower()}\n 61 {wrapped(10, ' ')[66:].lower()}\n"),
    ("x.fasta", f">domain\n121 {A[:10]} 130\n131 {A[10:]} 210\n"),
    ("x.fasta", f">ruler\n        10         20\n{A[:10]} {A[10:20]}\n        30\n{A[20:]}\n"),
    ("x.fasta", f">counted\n{A} 90\n"),
    ("x.fasta", f">masked\n{A[:55]}{A[55:60].lower()}\n{A[60:75].lower()}\n{A[75:]}\n"),
    ("x.fasta", f"#>old copies=2\n#{B}\n# 2 copies were too few\n# 2024 01\n#90\t1\n>new\n{A}\n"),
    ("x.fasta", f">P1;first\n\n{A}*\n"),
    *(("x.csv", f'id,sequence\na,"{text}"\n') for text in (*map(wrapped, (25, 60, 70, 80)), wrapped(60, " "))),
    ("x.csv", f"id,sequence,i_ptm,ptm,plddt,cdr3,rank,count\nd,{A},0.8,0.7,0.9,ARDYWGQGTLVTVSSASTKGP,3,1532\n"),
    ("x.csv", f"row,id,sequence,length,note,gene,partner,chain\n1,x,{A},30,{B},K10E,MDM2,heavy\n"),
    ("x.csv", f"id,sequence,pdb,msa_depth,dna_sequence,wt_sequence,part\nx,{A},a.pdb,80,{DNA * 3},{B},{A[5:50]}\n"),
    ("x.csv", f"id,sequence,variant,domain,start,end,n\nx,{A},E10K,101-190,101,190,1\n"),
    ("x.csv", f"id,sequence,copies,stoichiometry\nx,{A},,monomer\n"),
    (
        "x.csv",
        f"sequence,dssp,target,ligand,mutation_id,template,mutations\n{A},{'HHEC' * 9},TRANSFERRIN,no,7,4OBE,WT\n",
    ),
    ("x.csv", f"id;sequence;notes, various\nx;{A};a, b\n"),
    ("x.csv", f"# bait,{B}\nsequence\n{A}\n"),
    ("x.csv", f"Sequences\n\nname\tsequence\tnote\nring\t{A}\tnew\n"),
    ("x.json", entry({"comment": "new"}, {"note": "first"}, comment="two copies failed", metadata={"run": 3})),
    ("x.json", entry({"useStructureTemplate": True, "maxTemplateDate": "2021-09-30"}, modelSeeds=[7, 8])),
    ("x.a3m", 2 * a3m(A, "101", "#90\t1\n")),
    ("x.a3m", f">seq\n{A}\n>seq\n{mutated(A, 0.6, 1)}\n>seq\n{mutated(A, 0.6, 2)}\n"),
    ("x.pdb", pdb_text({"A": A}) + f"TER\nHETATM  999  S   SO4 A 101    {'   1.000' * 3}\n"),
    ("x.pdb", "".join(f"MODEL {number}\n{pdb_text({'A': A})}ENDMDL\n" for number in (1, 2))),
]


@pytest.mark.parametrize(("name", "text"), ORDINARY, ids=[short(each[1]) for each in ORDINARY])
def test_an_ordinary_file_runs_with_no_warning(read, caplog, name, text):
    assert [job.chains for job in read(name, text)] == [(A,)]
    assert not caplog.text


@pytest.mark.parametrize(
    ("header", "sequence", "chains"),
    [
        ("a peptide", DNA, [DNA]),
        ("A|protein", DNA, [DNA]),
        ("a", "GATGC", ["GATGC"]),
        ("a", "GAGAGAGAGAGA", ["GAGAGAGAGAGA"]),
        ("a", "ALAALAALAALA", ["ALAALAALAALA"]),
        ("a", f"MHHHHHH {A} ggggs", [f"MHHHHHH{A}GGGGS"]),
        ("dimer x2", f"{A}:{A}", [A, A]),
        ("complex 1:1", f"{A}:{B}", [A, B]),
        ("a_K10E mutations=K10E", A, [A[:9] + "E" + A[10:]]),
        ("a_41-85 range=41-85", A, [A[40:85]]),
    ],
)
def test_what_only_looks_like_a_fault_is_folded_as_written(read, caplog, header, sequence, chains):
    assert read("x.fasta", f">{header}\n{sequence}\n")[0].chains == tuple(chains) and not caplog.text


def test_the_options_in_an_alignments_header_are_applied(read, caplog):
    (job,) = read("ring.a3m", a3m(A, "ring copies=4 range=5-20 mutations=K10E", "#90\t1\n"))
    assert (job.name, job.chains) == ("ring_5-20_K10E", (A[4:9] + "E" + A[10:20],) * 4) and not caplog.text


@pytest.mark.parametrize(
    ("row", "copies", "chains"),
    [
        (f"{B}:{A}", "", [B, B, A, A, A]),
        (f"{B}:{A}", "1:2", [B, A, A]),
        (f"{A}:{A}:{A}:{B}:{B}:{B}", "", [A, A, A, B, B, B]),
        (A, "1", [A]),
        (A, "", None),
        (f"{A}:{A}:{B}", "", None),
    ],
)
def test_a_rows_alignment_gives_its_copies_unless_the_row_does(read, tmp_path, caplog, row, copies, chains):
    (tmp_path / "ab.a3m").write_text(f"#90,32\t3,2\n>101\t102\n{A}{B}\n")
    table = f"id,sequence,a3mpath,copies\nab,{row},ab.a3m,{copies}\n"
    if chains:
        assert read("x.csv", table)[0].chains == tuple(chains) and not caplog.text
    else:
        with pytest.raises(InputError, match=r"line 2: .*larger complex.*'copies' column"):
            read("x.csv", table)


def test_a_rows_alignment_may_give_its_copies_in_its_header(read, tmp_path):
    (tmp_path / "a.a3m").write_text(a3m(A, "ring copies=4"))
    assert read("x.csv", f"id,sequence,a3mpath\nring x4,{A},a.a3m\n")[0].chains == (A,) * 4


@pytest.mark.parametrize("name", ["x.fasta", "x.a3m"])
def test_a_late_byte_of_windows_1252_is_read_like_an_early_one(read, name):
    text = ("#" + "x" * 79 + "\n") * 2000 + f">ring\xa0copies\xa0=\xa04\n{A}\n"
    assert read(name, text.encode("cp1252"))[0].chains == (A,) * 4


@pytest.mark.parametrize("key", ["between_segment_residues", "seq_mask", "cluster_bias_mask"])
def test_features_with_padding_or_other_edits_are_refused(read, key):
    features = dict(np.load(REFERENCE / "monomer_templates" / "features.npz"))
    with pytest.raises(InputError, match=f"'{key}' has been changed"):
        read("x.pkl", pickle.dumps({**features, key: np.arange(43) < 40}))


def test_one_flag_settles_every_title_of_a_screen(read):
    text = f">K10E x2\n{A}\n>L13R/41-85\n{A}:{B}\n"
    jobs = read("x.fasta", text, copies="1", range="all", mutations="none")
    assert [job.chains for job in jobs] == [(A,), (A, B)]


@pytest.mark.parametrize("cell", ["3", "A2B1", "2:1", "trimer"])
def test_a_column_that_counts_the_rows_chains_is_no_fault(read, cell):
    assert read("x.csv", f"sequence,stoichiometry\n{A}:{A}:{B},{cell}\n")[0].chains == (A, A, B)
