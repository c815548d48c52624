"""The decoding loop."""

import time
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
    done = published = 0
    while not all(reply.finish_reason for reply in replies):
        wanted = 1 if inspecting else max(int(period / session.seconds_per_step), 1)
        wanted = min(wanted, HISTORY, options.max_tokens - done, contexts.make_room() or HISTORY)
        steps = request._take_turn(wanted)
        if not steps:
            break
        if inspecting:
            drawn = [[token] for token in inspect_step(session, options, contexts.positions, done)]
        else:
            start = time.perf_counter()
            drawn = [list(map(Token, ids)) for ids in session.decode(steps)]
            session.seconds_per_step = (time.perf_counter() - start) / steps
        for reply, context, tokens in zip(replies, contexts.tokens, drawn, strict=True):
            context += [max(token.id, 0) for token in tokens]
            for token in tokens:
                reply.add(token)
        done += steps
        request._publish(replies[0].tokens[published:])
        published = len(replies[0].tokens)
    for reply in replies:
        if not reply.finish_reason:
            reply.finish("cancelled")
    request._publish(replies[0].tokens[published:])
    return replies
