"""The decoding loop."""

import time
from collections.abc import Iterable
from typing import Any

from ..tokenizers import Tokenizer
from .contexts import Contexts
from .inspection import inspect_step
from .options import Options
from .reply import Reply
from .requests import Request
from .results import Token
from .session import HISTORY

# The device decodes for about this long before the host looks. Steps past an end token are wasted.
SECONDS_PER_LOOK = {True: 0.002, False: 0.02}  # by whether a reply can end early


def sample_replies(
    contexts: Contexts, tokenizer: Tokenizer | None, options: Options, request: Request[Any]
) -> list[Reply]:
    """Decodes until every stream has ended. The first stream's tokens go to the request."""
    session = contexts.session
    replies = [Reply(tokenizer, options) for _ in range(session.streams)]
    period = SECONDS_PER_LOOK[replies[0].can_end_early]
    inspecting = options.inspect or options.targets
    # Nobody watches a batch, so its tokens can become text while the device draws the next ones.
    lagging = session.streams > 1 and not inspecting
    waiting: list[Iterable[Token]] = []
    done = published = 0

    def deliver() -> None:
        nonlocal published
        for reply, tokens in zip(replies, waiting, strict=False):
            for token in tokens:
                reply.add(token)
        waiting.clear()
        request._publish(replies[0].tokens[published:])
        published = len(replies[0].tokens)

    while done < options.max_tokens and not all(reply.finish_reason for reply in replies):
        left = options.max_tokens - done
        wanted = 1 if inspecting else max(int(period / session.seconds_per_step), 1)
        # Nothing hides the work on the last tokens, so those should be few.
        wanted = min(wanted, HISTORY, left - left // 4 if lagging else left)
        steps = request._take_turn(min(wanted, contexts.make_room() or HISTORY))
        if not steps:
            break
        if inspecting:
            inspected = inspect_step(session, options, contexts.positions, done)
            drawn = [[token.id] for token in inspected]
            waiting += ([token] for token in inspected)
        else:
            start = time.perf_counter()
            session.decode(steps)
            if waiting:
                deliver()
            drawn = session.take_drawn(steps)
            session.seconds_per_step = (time.perf_counter() - start) / steps
            waiting += (map(Token, ids) for ids in drawn)
        for context, ids in zip(contexts.tokens, drawn, strict=True):
            context += ids
        done += steps
        if not lagging:
            deliver()
    deliver()
    for reply in replies:
        if not reply.finish_reason:
            reply.finish("cancelled")
    deliver()
    return replies
