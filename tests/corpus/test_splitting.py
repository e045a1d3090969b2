import textwrap
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maskscore
from maskscore.benchmark.texts import PROSE
from maskscore.corpus import splitting

BODY = "\n\n".join(
    ["Chapter 1", textwrap.fill(PROSE[:900], 70, subsequent_indent="  "), "The end."]
)
BOOK = (
    "Title: Keys\n   and Tables\n\nAuthor: A. Writer\n\n"
    "*** START OF THE PROJECT GUTENBERG EBOOK KEYS ***\n\nProduced by a model\n\n"
    f"{BODY}\n\n*** END OF THE PROJECT GUTENBERG EBOOK KEYS ***\nLicence."
)


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book.txt").write_bytes(BOOK.replace("\n", "\r\n").encode("utf-8-sig"))
    return tmp_path / "book.txt"


@pytest.mark.parametrize("split", ["sentence", "passage"])
def test_a_book_loses_its_wrapper_and_its_line_breaks(rows_of, book, split):
    rows = rows_of(book, split=split)
    assert " ".join(row["text"] for row in rows) == " ".join(BODY.split())
    for row in rows:
        assert " ".join(BOOK[row["start"] : row["end"]].split()) == row["text"]
        assert (row["author"], row["title"]) == ("A. Writer", "Keys and Tables")
    if split == "sentence":
        assert rows[0]["text"] == "Chapter 1" and all(r["text"][-1] in '.?!”"' for r in rows[1:-2])
    else:
        assert 80 < len(rows[0]["text"].split()) < 120


def test_words_are_located_in_their_document(rows_of, book):
    rows = rows_of(book, split="sentence", by="word", words="whitespace")
    assert [BOOK[row["start"] : row["end"]] for row in rows] == BODY.split()
    assert [row["word"] for row in rows] == BODY.split()


def test_a_wrapped_book_by_line_gets_a_hint(rows_of, book):
    with pytest.warns(maskscore.MaskscoreWarning, match="hard-wrapped"):
        rows_of(book)


def test_a_paragraph_to_a_line_is_not_joined():
    text = f"Article 1\n{PROSE[:400]}\nArticle 2\nAll is well."
    found = [text[a:b] for a, b in splitting.sentences(text, (0, len(text)), "en")]
    assert found[0] == "Article 1" and found[-2:] == ["Article 2", "All is well."]


def test_a_long_speech_is_cut_into_its_sentences():
    parts = ["“I walked home.", *["It was late, and the lamps were out."] * 5, "Good night.”"]
    text = " ".join(parts)
    assert [text[a:b] for a, b in splitting.sentences(text, (0, len(text)), "en")] == parts


def test_chinese_is_joined_without_spaces():
    assert splitting.tidy("人人生而\n  自由，a\nb") == "人人生而自由，a b"


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([*"aB.?“”é😀人。 \t\n\r\xa0", "Mr. ", "\n\n", "word "])).map("".join)
)
def test_every_character_is_in_one_span(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "_SENTENCE_BLOCK", 17)
        for split in (splitting.sentences, splitting.passages, lambda t, *_: splitting.lines(t)):
            spans = list(split(text, (0, len(text)), "en"))
            assert all(a[1] <= b[0] for a, b in pairwise(spans))
            assert "".join("".join(text[a:b].split()) for a, b in spans) == "".join(text.split())
    tidy, offsets = splitting.tidy(text), splitting.untidy_offsets(text)
    assert "\n" not in tidy and len(offsets) == len(tidy) + 1
    assert all(c == " " or c == text[at] for c, at in zip(tidy, offsets, strict=False))
