"""A conversation with a model."""

from collections.abc import Iterator
from typing import Any

from .options import Options
from .requests import Request
from .results import Generation, Token
lazy from .generator import Generator

Messages = list[dict[str, str]]


class Chat:
    """Each turn feeds the model only what is new. A turn that fails changes nothing.

    Attributes:
        messages: The conversation so far, which you may edit.
        last: The result of the last turn.
    """

    def __init__(self, generator: Generator, system: str | None = None, **options: Any) -> None:
        if not generator.model._require_tokenizer().can_chat:
            raise ValueError("this model's tokenizer has no roles, so it can only continue text")
        Options(**options)
        self.messages: Messages = [] if system is None else [{"role": "system", "content": system}]
        self.last: Generation | None = None
        self._generator, self._options = generator, options

    def send(self, text: str, **options: Any) -> Generation:
        """Adds a user's message, and returns the reply."""
        return self._turn(self._with_question(text), options)

    def stream(self, text: str, **options: Any) -> Iterator[Token]:
        """`send`, a token at a time. Leaving early keeps the reply as far as it was read."""
        messages = self._with_question(text)
        request, read = self._request(messages, options)._start(), ""
        try:
            for token in request:
                read += token.text
                yield token
        except GeneratorExit, KeyboardInterrupt:
            self.messages = [*messages, {"role": "assistant", "content": read}]
            raise
        finally:
            request.cancel()
        self._keep(messages, request.result())

    def more(self, **options: Any) -> Generation:
        """Continues the last reply, and returns the new part."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            raise ValueError("there is no reply to continue")
        result = self._request(self.messages, options | {"continue_last": True})._run().result()
        self._keep(self.messages[:-1], result, self.messages[-1]["content"])
        return result

    def retry(self, index: int = -1, **options: Any) -> Generation:
        """Drops the reply `messages[index]` and all after it, and writes that reply again."""
        if not -len(self.messages) <= index < len(self.messages):
            raise ValueError(f"there is no message {index} among {len(self.messages)}")
        if self.messages[index]["role"] != "assistant":
            raise ValueError(f"message {index} is not a reply")
        return self._turn(self.messages[:index], options)

    def _with_question(self, text: str) -> Messages:
        return [*self.messages, {"role": "user", "content": text}]

    def _request(self, messages: Messages, options: dict[str, Any]) -> Request[Generation]:
        settings = Options(**self._options | options)
        tokenizer = self._generator.model._require_tokenizer()
        prompt = tokenizer.encode_prompt(messages, settings.continue_last)
        return self._generator._request(prompt, settings, owner=self)

    def _turn(self, messages: Messages, options: dict[str, Any]) -> Generation:
        result = self._request(messages, options)._run().result()
        self._keep(messages, result)
        return result

    def _keep(self, messages: Messages, result: Generation, begun: str = "") -> None:
        self.messages = [*messages, {"role": "assistant", "content": begun + result.text}]
        self.last = result
