"""JSON, Arrow, FASTA and compressed files, and the columns that are kept from them."""

import bz2
import gzip
import json
import lzma
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

from maskscore import MaskscoreError, MaskscoreWarning
from maskscore.corpus import json_files
from maskscore.corpus.documents import Reader
from maskscore.corpus.files import File
from tests.corpus.test_splitting import BODY, BOOK
from tests.corpus.test_tables import texts

PACKERS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def write_lines(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files_in_a_folder_and_in_a_pipe(tmp_path, ending):
    pack = PACKERS[ending]
    packed = pack(b'{"text": "a"}\n') + pack(b'{"text": "b"}\n')
    (path := tmp_path / f"a.jsonl.{ending}").write_bytes(packed)
    assert texts(tmp_path) == ["a", "b"]
    out, into = os.pipe()
    os.write(into, packed), os.close(into)
    assert texts(f"/dev/fd/{out}", format="jsonl") == ["a", "b"]
    os.close(out)
    path.write_bytes(packed[:-6])
    with pytest.raises(MaskscoreError, match="Cannot read"):
        texts(path)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.fixed_dictionaries({"text": st.text('a]}["\\\n é'), "n": st.integers()})),
    st.sampled_from([None, 0, 2]),
    st.integers(1, 40),
)
def test_an_array_in_chunks_of_any_size(tmp_path_factory, records, indent, chunk):
    (path := tmp_path_factory.getbasetemp() / "a.json").write_text(
        json.dumps(records, indent=indent)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_CHUNK", chunk)
        found = json_files.records(File.at(str(path)), "utf-8", ["text", "n"])
        assert [record.values for record in found] == records


def test_indented_objects_and_damaged_arrays(tmp_path):
    path = tmp_path / "a.json"
    assert texts(path, '{\n "text": "a"\n}\n{\n "text": "b"\n}\n') == ["a", "b"]
    with pytest.raises(MaskscoreError, match="ends inside its array"):
        texts(path, '[{"text": "a"},', on_error="skip")
    with pytest.raises(MaskscoreError, match="line 2, is not JSON"):
        texts(path, '[{"text": "a"},\n{"text": b},\n{"text": "c"}]', on_error="skip")


def test_a_saved_dataset_and_feather(rows_of, tmp_path):
    import datasets

    train = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [0, 1]})
    datasets.DatasetDict(train=train).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row)  # which leaves a cache there
    feather.write_feather(train.data.table, tmp_path / "a.arrow")
    train_files = sorted((tmp_path / "saved" / "train").iterdir())
    assert len(train_files) == 4
    for inputs in (tmp_path / "saved", train_files, tmp_path / "a.arrow"):
        rows = rows_of(inputs, keep="label")
        assert [(row["text"], row["label"]) for row in rows] == [("a", 0), ("b", 1)]


def test_fasta(rows_of, tmp_path):
    (path := tmp_path / "a.fasta").write_text(">sp|P1 Beta lactamase\nMSIQ\nhf*\n\n;note\n>p2\nMK")
    assert [(r["row"], r["id"], r["description"], r["text"]) for r in rows_of(path)] == [
        (0, "sp|P1", "Beta lactamase", "MSIQHF"),
        (1, "p2", "", "MK"),
    ]
    for content, message in {"MK\n>a\nMK": "line 1, comes before", ">a\n>b\nMK": "no seq"}.items():
        with pytest.raises(MaskscoreError, match=message):
            texts(path, content)


def test_books_joined_in_one_file(rows_of, tmp_path):
    licence = "\nJoin our newsletter to hear\nabout new eBooks."
    second = "\ufeffThe Project Gutenberg eBook of Doors\n" + BOOK.replace("A. Writer", "B. Other")
    (path := tmp_path / "a.txt").write_text(f"{BOOK}\n{second}{licence}\n\nMy own story.\n\n{BOOK}")
    body, rows = " ".join(BODY.split()), rows_of(path, split="sentence")
    assert " ".join(row["text"] for row in rows) == f"{body} {body} My own story. {body}"
    assert {row["author"] for row in rows} == {"A. Writer", "B. Other", None}
    assert [(d.columns["author"], d.text) for d in Reader().documents(path, ["author"])] == [
        ("A. Writer", BODY),
        ("B. Other", BODY),
        (None, "My own story."),
        ("A. Writer", BODY),
    ]


def test_nested_fields(rows_of, tmp_path):
    records = [
        {"Doc": {"Text": "a"}, "meta": {"title": "T", "years": [1999]}, "a.b": 1},
        {"Doc": {"Text": "b"}, "meta": None, "a.b": 2},
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for inputs in (records, write_lines(tmp_path / "a.jsonl", records), tmp_path / "a.parquet"):
        rows = rows_of(inputs, text_column="doc.text", keep=["meta.title", "meta.years.0", "a.b"])
        assert [(r["text"], r["meta.title"], r["meta.years.0"], r["a.b"]) for r in rows] == [
            ("a", "T", 1999, 1),
            ("b", None, None, 2),
        ]
    with pytest.raises(MaskscoreError, match="no_text forbids"):
        rows_of(records, text_column="doc.text", keep="doc", no_text=True)


def test_kept_types_come_from_every_record(rows_of, tmp_path):
    records = [{"text": "a", "id": i, "x": 0} for i in range(250)]
    records.append({"text": "b", "id": 250, "x": 0.5, "late": True})
    (tmp_path / "many").mkdir()
    for index, record in enumerate(records[-30:]):
        pq.write_table(pa.Table.from_pylist([record]), tmp_path / "many" / f"{index:02}.parquet")
    for inputs in (write_lines(tmp_path / "a.jsonl", records), iter(records), tmp_path / "many"):
        *_, before, last = rows_of(inputs, keep=["id", "x", "late"])
        assert [repr(last[name]) for name in ("id", "x", "late")] == ["250", "0.5", "True"]
        assert (before["x"], before["late"]) == (0, None)


def test_hive_partitions(rows_of, tmp_path):
    table = pa.table({"text": ["a", "b"], "year": [1999, 2000], "place": ["New York/NY", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "place"])
    rows = rows_of(tmp_path, keep=["year", "place"])
    assert [{name: row[name] for name in table.column_names} for row in rows] == table.to_pylist()


def test_nanoseconds_without_pandas(tmp_path):
    times = pa.array([10**9, 10**9 + 1], pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([times], ["at"])
    pq.write_table(pa.table({"text": ["a", "b"], "at": times, "m": nested}), tmp_path / "a.parquet")
    script = (
        "import sys; sys.modules['pandas'] = None\n"
        "from maskscore.corpus.documents import Reader\n"
        "for each in Reader().documents(sys.argv[1], ['at', 'm.at']): print(*each.columns.values())"
    )
    out = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    whole, exact = "1970-01-01 00:00:01", "1970-01-01 00:00:01.000000001"
    assert out.splitlines() == [f"{whole} {whole}", f"{exact} {exact}"]


def test_invalid_utf_8_in_parquet_faults_its_own_row(tmp_path):
    column = pa.array([b"a", b"caf\xe9", b"b"]).view(pa.string())
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet")
    with pytest.raises(MaskscoreError, match="row 1, has invalid UTF-8 in column 'text'"):
        texts(tmp_path)
    with pytest.warns(MaskscoreWarning, match="Skipped .*row 1"):
        assert texts(tmp_path, on_error="skip") == ["a", "b"]


def test_a_study_can_skip_a_null_text(cli, tmp_path):
    records = [{"text": text} for text in ("the old grey horse", None, "an old grey horse")]
    command = "echoes", "--lexical", write_lines(tmp_path / "a.jsonl", records)
    assert "line 2, has null for its text. Mend it, or use --on-error skip" in cli(*command)[2]
    code, out, err = cli(*command, "--on-error", "skip")
    assert code == 0 and "old grey horse" in out and "a.jsonl, line 2, which has null" in err
