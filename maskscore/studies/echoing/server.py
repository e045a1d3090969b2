"""A writer and judge on an OpenAI-compatible server."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any
from urllib.parse import urlsplit

import openai

from maskscore.errors import MaskscoreError
from maskscore.studies.echoing.questions import Continuation, Judgement, Keep

_VERDICT = re.compile(
    r"\W*(?:answer\W+)?(yes|no)(?!-\w) *(?:$|[^\w /?]|(?<= )(?:it|the|this)\b)", re.I
)
_THOUGHTS = re.compile(r"<think>.*?(?:</think>|$)", re.S)
_JUDGE_TOKENS = 256
_ATTEMPTS = 4  # at a continuation that comes back empty, each with another seed


class Server:
    def __init__(
        self, url: str, model: str, concurrency: int, retries: int, timeout: float
    ) -> None:
        try:
            parts = urlsplit(url)
            is_plain = parts.port != 0 and parts.hostname and not (parts.username or parts.query)
        except ValueError:
            is_plain = False
        if not is_plain or parts.scheme not in ("http", "https"):
            raise MaskscoreError(
                "server must be a URL such as http://localhost:8000/v1, with no password or query. "
                "A key goes in OPENAI_API_KEY."
            )
        self.name, self._model, self._concurrency = (
            f"{model} at {url.rstrip('/')}",
            model,
            concurrency,
        )
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise MaskscoreError("OPENAI_API_KEY holds a character that no key has. Set it again.")
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", max_retries=retries, timeout=timeout
        )

    def _ask(self, message: str, **options: Any) -> str:
        try:
            reply = self._client.chat.completions.create(
                model=self._model, messages=[{"role": "user", "content": message}], **options
            )
            text = _THOUGHTS.sub("", reply.choices[0].message.content or "")
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise MaskscoreError(
                f"{self.name} failed: {self._without_key(str(error))[:300]} The answers so far are "
                "saved: run the same command again."
            ) from None
        return self._without_key(text).encode(errors="replace").decode().strip()

    def _without_key(self, text: str) -> str:
        """Some servers quote it back. A short one is a placeholder, and may be an ordinary word."""
        return text.replace(self._key, "***") if len(self._key) > 7 else text

    def _each(self, questions: Iterable[Any], answer: Callable[[Any], Any], keep: Keep) -> None:
        """After a failure or Ctrl-C, the requests under way still finish and are kept."""
        running: set[Future] = set()
        with ThreadPoolExecutor(self._concurrency) as pool:
            for question in questions:
                if len(running) == self._concurrency:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
                running.add(pool.submit(lambda q: keep(q, answer(q)), question))
        for future in running:
            future.result()

    def write(self, questions: Iterable[Continuation], keep: Keep) -> None:
        def answer(question: Continuation) -> str:
            message = question.task
            if question.prefix:
                message += f"\n\nIt begins:\n\n{question.prefix}\n\nWrite only the rest of it."
            for seed in range(question.own_seed, question.own_seed + _ATTEMPTS):
                if text := self._ask(message, temperature=1, max_tokens=question.tokens, seed=seed):
                    return text
            raise MaskscoreError(
                f"{self.name} wrote nothing, {_ATTEMPTS} times. It may refuse this story, or spend "
                "its tokens on reasoning. Leave the story out, or choose another model."
            )

        self._each(questions, answer, keep)

    def judge(self, questions: Iterable[Judgement], keep: Keep) -> None:
        def answer(question: Judgement) -> bool | None:
            found = _VERDICT.match(
                self._ask(question.question, temperature=0, max_tokens=_JUDGE_TOKENS)
            )
            return found[1].lower() == "yes" if found else None

        self._each(questions, answer, keep)
