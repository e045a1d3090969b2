import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from maskscore import studies
from maskscore.studies.auditing import census
from tests.studies.conftest import plain_documents
from tests.studies.test_audit import Page, records, rows

SPEECH = [
    '"Come in," she said.',
    "The door opened. ‘Is it late?’ The clock had stopped.",
    "'It is gone', said the clerk.",
    'He turned and whispered, "The boat is gone."',
    'She had one answer: "I never saw him."',
    "„Komm her“, sagte er. „Es ist spät.“",
    "他说：“你来吗？”",
    '"It was dark.\n\nNobody came.',
]
NO_SPEECH = [
    'The firm added "S.A." to its name.',
    '"S.A." marks such firms.',
    '"Blue Harbour", a single, came out in May.',
    'Its songs are "Rain," "Stone," and "Blue Harbour."',
    'Critics called it "a failure of nerve."',
    "The term 'open field' (or \"common.\") is older.",
    "A 12\" record of the boys' choir.",
]


@pytest.mark.parametrize("fold", [True, False])
def test_speech_is_dialogue_and_other_quotations_are_not(two_models, tmp_path, fold):
    found = studies.audit(*two_models, records(SPEECH + NO_SPEECH), tmp_path, chains=0, fold=fold)
    dialogue = {row["document"]: row["dialogue"] for row in rows(found, "passages")}
    assert dialogue == dict(enumerate([True] * len(SPEECH) + [False] * len(NO_SPEECH)))


def test_a_census_stored_with_the_passages_is_not_used(two_models, tmp_path):
    studies.audit(*two_models, records(NO_SPEECH), tmp_path, dry_run=True)
    table = pq.read_table(path := tmp_path / "_work/books/passages.parquet")
    pq.write_table(table.append_column("dialogue", pa.repeat(True, len(table))), path)
    found = studies.audit(*two_models, records(NO_SPEECH), tmp_path, chains=0)
    assert {row["dialogue"] for row in rows(found, "census")} == {0}


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ('" no, " she said, and left', True),
        ('late for that, " he said. the door', True),
        ('he looked up. " what do you', True),
        ('the album " blue harbour " was released in', False),
        ('in 1982. " blue harbour " was', False),
        ('harbour ", which reached number', False),
    ],
)
def test_samples(sample, expected):
    assert census.sample_has_dialogue(sample) == expected


def test_a_numeral_is_no_character(two_models, tmp_path):
    texts = ["He served under Charles I, i.e. the king.", "Then I saw him."]
    found = rows(studies.audit(*two_models, records(texts), tmp_path, chains=0), "passages")
    assert [row["text"] for row in found if row["several_characters"]] == texts[1:]


def test_a_change_of_accuracy_is_in_points(two_models, tmp_path):
    found = studies.audit(*two_models, records(plain_documents(3, 9)), tmp_path, chains=0)
    change = rows(found, "summary")[2]
    middle, low, high = (100 * change[f"accuracy{end}"] for end in ("", "_low", "_high"))
    expected = f"{middle:+.1f} points ({low:+.1f} to {high:+.1f})"
    assert expected.replace("-", "−") in Page(found.report).text
