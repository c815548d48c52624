"""Hugging Face chat templates: rendering them, and finding the messages in the result."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import FormatError
from ..extras import require
from ..terminal import printable
from .base import Message
lazy from . import renderer

_FRAME_LENGTH = 100  # characters that a template may well put around each message


class Rendering(NamedTuple):
    """A conversation as text, with where the content of each assistant message starts and ends."""

    text: str
    replies: list[tuple[int, int]]


class ChatTemplate:
    """A Jinja template from a model's files. It is untrusted, so it runs with limits.

    Args:
        source: The template.
        variables: What it may refer to besides the messages, such as `eos_token`.
        marker: A string that no message contains.
    """

    def __init__(self, source: str, variables: Mapping[str, str], marker: str) -> None:
        self._source, self._variables, self._marker = source, variables, marker

    def render(self, messages: Sequence[Message], completion: bool) -> Rendering:
        marked = [self._mark(m) if m["role"] == "assistant" else m for m in messages]
        pieces = self._run(marked, completion).split(self._marker)
        replies, position = [], 0
        for i, piece in enumerate(pieces):
            if i % 2:
                replies.append((position, position + len(piece)))
            position += len(piece)
        return Rendering("".join(pieces), replies)

    def parse(self, text: str) -> list[tuple[str, str]]:
        """The roles and contents in a rendering. What is outside them has the role "text"."""
        frames = self._frames()
        before, *rest = re.split(f"({'|'.join(map(re.escape, frames))})", text)
        messages = [("text", before)]
        for header, body in zip(rest[::2], rest[1::2], strict=True):
            role, footer = frames[header]
            content, _, after = body.partition(footer) if footer else (body, "", "")
            messages += [(role, content), ("text", after.lstrip())]
        return messages

    def _mark(self, message: Message) -> Message:
        """Puts markers around the content, inside any white space that a template may trim."""
        content = message["content"]
        start = len(content) - len(content.lstrip())
        end = max(start, len(content.rstrip()))
        parts = content[:start], content[start:end], content[end:]
        return {**message, "content": self._marker.join(parts)}

    def _frames(self) -> dict[str, tuple[str, str]]:
        """Each role and its footer by its header, learned from what surrounds sample messages."""

        def around(*roles: str) -> list[str]:
            samples = [{"role": role, "content": self._marker} for role in roles]
            return self._run(samples, False).split(self._marker)

        user_end, reply_end = around("user")[-1], around("user", "assistant")[-1]
        *_, to_reply, to_user, _ = around("user", "assistant", "user")
        frames = {
            to_reply.removeprefix(user_end) or to_reply: ("assistant", reply_end.rstrip()),
            to_user.removeprefix(reply_end): ("user", user_end.rstrip()),
        }
        with contextlib.suppress(ValueError):  # not every template has system messages
            header, to_user, _ = around("system", "user")
            footer = to_user.removesuffix(list(frames)[-1])
            frames.setdefault(header, ("system", footer.rstrip()))
        return {header: frame for header, frame in frames.items() if header}

    def _run(self, messages: Sequence[Message], completion: bool) -> str:
        require("jinja2", "hub")
        given = {"messages": messages, "add_generation_prompt": completion, "tools": None}
        characters = sum(len(message["content"]) + _FRAME_LENGTH for message in messages)
        try:
            return renderer.render(self._source, {**self._variables, **given}, characters)
        except renderer.RefusalError as error:
            reason = printable(str(error))
            raise ValueError(f"the chat template refuses this conversation: {reason}") from None
        except renderer.TemplateError as error:
            raise FormatError(f"the chat template failed: {error}") from None
