"""The errors and warnings that maskscore gives."""


class MaskscoreError(Exception):
    """A problem that the caller can mend. The message says how."""


class MissingColumn(MaskscoreError):
    """A table lacks the column that holds the text."""


class Unimplemented(MaskscoreError):
    """A checkpoint that our own code would get wrong. transformers may know it."""


class MaskscoreWarning(UserWarning):
    """The work goes on, but is slower or means less than the caller may think."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
