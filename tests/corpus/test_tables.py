"""Headers, separators and quoting, in CSV, TSV and workbooks."""

import csv
import io
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskscore import MaskscoreError, MaskscoreWarning
from maskscore.corpus.documents import Reader


def texts(path, content=None, **reading):
    if content is not None:
        path.write_text(content)
    return list(Reader(by_line=True, **reading).read(path, (), lambda _, __, text: text.strip()))


@pytest.mark.parametrize(
    "content",
    [
        "id,type,sentence\n1,image,The cat sat.\n2,text,A dog ran.\n3,audio,Birds sing.\n",
        ",type,sentence\n0,text,A dog ran.\n1,audio,Birds sing.\n",
        "My title,,\nid,type,sentence\n1,text,A dog ran.\n2,audio,Birds sing.\n",
        "id\tsentence\n1\tImages, text, and sound\n2\tBirds, cats, dogs\n",
        "type,sentence,\nimage,The cat sat.,\ntext,A dog ran.,check\naudio,Birds sing.,\n",
        "word\ncat\ntext\nBirds\n",
    ],
)
def test_a_data_row_is_never_the_header(tmp_path, content):
    with pytest.raises(MaskscoreError, match="has no column 'text'") as caught:
        texts(tmp_path / "a.csv", content)
    assert "Birds" not in str(caught.value) and "dog" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "Author (last, first)\ttext\nRay, Zo\tone\nLi, Bo\ttwo\n"),
        ("a.tsv", '"Author (last, first)"\ttext\n"Ray, Zo"\tone\n"Li, Bo"\ttwo\n'),
        ("a.csv", "Author (last, first);text\nRay, Zo;one\nLi, Bo;two\n"),
        ("a.csv", 'id,"A name on\ntwo lines",text\n1,a,one\n2,b,two\n'),
        ("a.csv", "Text,,\n,,\nid,text,n\n1,one,1\n2,two,2\n"),
        ("a.csv", "sep=;\nid;text\n1;one\n2;two\n"),
        ("a.csv", "\ufeffid,text\n1,one\n\ufefftext,id\ntwo,2\n"),
        ("a.csv", "\ufefftext\none\n\ufefftext\ntwo\n"),
        ("a.csv", "A title,\ntext,notes\none,\ntwo,\n"),
        ("a.tsv", 'author\ttext\n"Ray, Zo"\tone\nLi\ttwo\n'),
        ("a.txt", "Item id\tText\r\n1\tone\r\n2\ttwo\r\n"),
        ("a.txt", "A title\n\nItem id\tText\n1\tone\n2\ttwo\n"),
        ("a.txt", "\ufeffone\n\ufeff\n\ufefftwo\n"),
        ("a.jsonl", '\ufeff{"text": "one"}\n\ufeff\n\ufeff{"text": "two"}\n'),
    ],
)
def test_headers_titles_and_joined_files(tmp_path, name, content):
    assert texts(tmp_path / name, content) == ["one", "two"]


def test_one_column_keeps_other_separators(tmp_path):
    assert texts(tmp_path / "a.csv", "text\na; b\nc; d\n") == ["a; b", "c; d"]


def test_a_list_of_words_may_hold_its_own_header(tmp_path):
    assert texts(tmp_path / "a.csv", "text\ncat\ntext\n") == ["cat", "text"]


def test_plain_tsv_keeps_its_rows_and_its_marks(tmp_path):
    for speech in (['"It was late.', "We left.", 'Good night."'], ['"Yes."', 'He said "no".']):
        for separator in "\t|":
            rows = "".join(f"{i}{separator}{text}\n" for i, text in enumerate(speech))
            assert texts(tmp_path / "a.tsv", f"id{separator}text\n{rows}") == speech


def test_what_both_readings_fit_is_refused(tmp_path):
    path = tmp_path / "a.tsv"
    with pytest.raises(MaskscoreError, match=r"line 3, .*unquoted-tsv.*quoted-tsv"):
        texts(path, 'id\ttext\n1\tNo.\n2\t"Yes, sir."\n')
    assert texts(path, format="quoted-tsv")[1] == "Yes, sir."
    assert texts(path, format="unquoted-tsv")[1] == '"Yes, sir."'
    with pytest.raises(MaskscoreError, match=r"in line 2, and a stray one in line 3"):
        texts(path, 'id\ttext\n1\t"A ""b"""\n2\t"Yes," he said.\n')


def test_marks_in_a_kept_column_are_as_ambiguous(rows_of, tmp_path):
    (path := tmp_path / "a.txt").write_text('id\ttitle\ttext\n1\t"Go, Moses"\t a\n')
    assert [(row["id"], row["text"]) for row in rows_of(path, keep="id")] == [("1", " a")]
    with pytest.raises(MaskscoreError, match="nothing shows whose they are"):
        rows_of(path, keep="title")


def test_excel_is_known_by_its_commas(tmp_path):
    content = "id\ttext\n0\tNo.\n" + '1\t"Yes, sir."\n' * 10
    assert texts(tmp_path / "a.tsv", content) == ["No.", *["Yes, sir."] * 10]


SENTENCES = [
    "No.",
    "Yes, sir.",
    '"Go.',
    'Stop."',
    '"Yes, sir."',
    '"No."',
    '"Go," I said.',
    'A "b".',
]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([*SENTENCES, "Two\nlines.", "A\ttab."]), min_size=1, max_size=6),
    st.sampled_from(["plain", "excel", csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([("id", "text"), ("text", "id"), ("text",)]),
)
def test_tsv_is_read_right_or_refused(tmp_path_factory, written, style, header):
    if style == "plain":
        written = [" ".join(text.split()) for text in written]
    rows = [header, *([text if name == "text" else "1" for name in header] for text in written)]

    def cell(text):
        is_quoted = style == "excel" and set(text) & set('",\t\n')
        return '"' + text.replace('"', '""') + '"' if is_quoted else text

    file = io.StringIO()
    if isinstance(style, str):
        file.writelines("\t".join(map(cell, row)) + "\n" for row in rows)
    else:
        csv.writer(file, delimiter="\t", quoting=style).writerows(rows)
    try:
        assert texts(tmp_path_factory.getbasetemp() / "a.tsv", file.getvalue()) == written
    except MaskscoreError as error:
        assert "nothing shows whose they are" in str(error) and style != csv.QUOTE_ALL


@pytest.mark.parametrize(
    ("content", "format"),
    [
        ("Some prose.\nMore prose.\nItem id\tText\n1\tThe cat sat.\n", "tsv"),
        ("Item id\tThe sentence\n1\tThe cat sat.\n", "tsv"),
        ("Item id;text\n1;The cat sat.\n", "csv"),
        ('[\n  {"text": "The cat sat."}\n]', "jsonl"),
        (">one\nMSIQHFRVAL\n", "fasta"),
    ],
)
def test_another_format_is_not_scored_as_prose(tmp_path, content, format):
    for index in range(30):  # more than a run looks at before it starts
        (tmp_path / f"{index:02}.txt").write_text(content if index == 1 else "The cat sat.")
    with pytest.raises(MaskscoreError, match=f"01.txt .* --format {format},"):
        texts(tmp_path)
    assert texts(tmp_path / "01.txt", format="text")


def test_prose_is_not_taken_for_a_table(tmp_path):
    lines = ["Text, images and sound.", "Sound, text, images.", "> Quoted", "[Illustration]"]
    assert texts(tmp_path / "a.txt", "".join(f"\t{line}\n" for line in lines)) == lines


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "old" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_a_workbook(rows_of, tmp_path):
    rows = [["Stimuli"], [], ["ID", "Text", "When"], [1, "a_x000D_\nb", datetime(2020, 1, 2)], []]
    rows += [["007", 1984], [-3.5, "c", True, None, "a note"]]
    write_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], items=rows, old=[["text"], ["d"]])
    (tmp_path / "~$a.xlsx").write_bytes(b"\x05owner")
    with pytest.warns(MaskscoreWarning, match=r"a.xlsx\[notes\], which has no column .* 1 more"):
        found = rows_of(tmp_path, keep=["id", "when"])
    assert [(row["id"], row["text"], row["when"]) for row in found] == [
        ("1", "a\nb", "2020-01-02"),
        ("007", "1984", ""),
        ("-3.5", "c", "TRUE"),
    ]


def test_each_sheet_is_a_source(rows_of, tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", x=[["text"], ["a"]], y=[["text"], ["b"]])
    found = [(row["source"], row["text"]) for row in rows_of(path)]
    assert found == [(f"{path}[x]", "a"), (f"{path}[y]", "b")]
    with pytest.raises(MaskscoreError, match="no column 'body'"), pytest.warns(MaskscoreWarning):
        rows_of(path, text_column="body")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(MaskscoreError, match="damaged"):
        rows_of(path)
