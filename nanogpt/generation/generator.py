"""The Generator class."""

import functools
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from numpy.typing import NDArray

from ..arguments import integer
from ..files.sources import Source
from ..ids import checked_ids
from ..model import GPT
from ..model.gpt import as_model
from ..model.parameters import Attached
from ..tensor import Tensor
from ..tokenizers import Message
from .beams import BeamSearch, Progress
from .contexts import Contexts
from .options import Options
from .pool import SessionPool
from .reply import Reply
from .requests import Queue, Request
from .results import Beam, Generation, Token
from .sampling import sample_replies
lazy from .chat import Chat

Prompt = str | Sequence[int] | Sequence[Message] | NDArray[Any] | Tensor
MOST_STREAMS = 64  # decoded together


class Generator:
    """Writes text with a model. Calls from any number of threads or tasks run in order.

    Args:
        model: A GPT, or anything that `ng.load` opens with `device` and `precision`.
        max_queue: The most requests that may wait; one more raises QueueFullError.
    """

    def __init__(
        self,
        model: GPT | Source,
        device: str | None = None,
        precision: str = "auto",
        *,
        max_queue: int = 64,
    ) -> None:
        self.model = as_model(model, device, precision)
        self._queue = Queue(integer("max_queue", max_queue))
        self._pool = SessionPool(self.model)

    @property
    def queue_length(self) -> int:
        """Requests that are waiting or paused."""
        return len(self._queue)

    def generate(
        self,
        prompt: Prompt = "",
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        ignore_eos: bool = False,
        **options: Any,
    ) -> Generation:
        """Continues a text or token ids, or replies to a conversation.

        A prompt that is longer than the context keeps its end, and the result says so.

        Args:
            max_tokens: The most new tokens; they may run past the context length.
            temperature: Divides the logits. 0 always takes the likeliest token.
            top_k: Draws among the k likeliest.
            top_p: Then among the likeliest that together have this share.
            seed: By default a new one, which the result gives.
            ignore_eos: Goes on after an end token.

        Keyword Args:
            min_p: Draws among tokens that are at least this share as likely as the likeliest.
            repetition_penalty: Above 1, weakens the logits of tokens that have appeared.
            stop: A string, or several, that ends the text and is left out of it.
            adapter: The name of a LoRA adapter, or None for none. By default the attached one.
            continue_last: Goes on with a conversation's last message rather than replying to it.
            inspect: Names of Token's fields to fill in, or "all".
            targets: A token id for each step, which is scored in Token.loss but steers nothing.
        """
        settings = Options(max_tokens, temperature, top_k, top_p, seed, ignore_eos, **options)
        return self._request(prompt, settings)._run().result()

    def submit(
        self, prompt: Prompt = "", *, paused: bool = False, **options: Any
    ) -> Request[Generation]:
        """`generate` in the background, to be watched, paused, stepped, cancelled or awaited."""
        return self._request(prompt, Options(**options), paused=paused)._start()

    def stream(self, prompt: Prompt = "", **options: Any) -> Iterator[Token]:
        """`generate`, a token at a time. Leaving the loop early cancels the rest."""
        settings = Options(**options)
        ids = self._checked(prompt, settings)
        return self._stream(ids, settings)

    async def astream(self, prompt: Prompt = "", **options: Any) -> AsyncIterator[Token]:
        """`stream` for asyncio."""
        request = self.submit(prompt, **options)
        try:
            async with aclosing(request.__aiter__()) as tokens:
                async for token in tokens:
                    yield token
        finally:
            request.cancel()

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Generation]:
        """`generate` for many prompts in the same passes. Prompt i uses `seed + i`."""
        if isinstance(prompts, str):
            raise TypeError("prompts must be a list of prompts, not one string")
        settings = Options(**options)
        encoded = [self._checked(prompt, settings) for prompt in prompts]

        def work(request: Request[list[Generation]]) -> list[Generation]:
            order = sorted(range(len(encoded)), key=lambda i: -len(encoded[i]))
            results: dict[int, Generation] = {}
            for first in range(0, len(order), MOST_STREAMS):
                streams = order[first : first + MOST_STREAMS]
                group = self._complete(request, [encoded[i] for i in streams], settings, streams)
                results.update(zip(streams, group, strict=True))
            return [results[i] for i in range(len(encoded))]

        return Request(self._queue, work)._run().result()

    def beam_search(
        self,
        prompt: Prompt = "",
        beams: int = 4,
        max_tokens: int = 8,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        whole_words: bool = False,
        adapter: str | Attached | None = Attached.ADAPTER,
        continue_last: bool = False,
        progress: Progress = None,
    ) -> list[Beam]:
        """The likeliest continuations with distinct text, best first, with no length penalty.

        Args:
            beams: How many to return at most. The search follows at least 8.
            top_k, top_p: Limit the tokens that each beam offers.
            whole_words: Goes on after `max_tokens` to the end of the word.
            progress: Is given the best beams after each step. It must not wait for this generator.
        """
        size = self.model.config.block_size
        search = BeamSearch(
            self.model.tokenizer, size, beams, max_tokens, top_k, top_p, whole_words
        )
        ids = self._checked(prompt, Options(adapter=adapter, continue_last=continue_last))[-size:]

        def work(request: Request[list[Beam]]) -> list[Beam]:
            if not request._wait_for_turn():
                return []
            with self._pool.lease(adapter, search.width, len(ids) + search.longest) as lease:
                return search.run(lease.session, ids, request, progress)

        return Request(self._queue, work)._run().result()

    def chat(self, system: str | None = None, **options: Any) -> Chat:
        """A new conversation. The options are `generate`'s, for each of its replies."""
        return Chat(self, system, **options)

    def cancel(self) -> None:
        """Cancels every request that is running, paused or waiting."""
        with self._queue.lock:
            for request in self._queue.requests:
                request.cancel()

    def _checked(self, prompt: Prompt, options: Options) -> list[int]:
        """The prompt's ids, once it and the options are known to fit the model."""
        model = self.model
        model._chosen_lora(options.adapter)
        checked_ids(options.targets, model.config.vocab_size)
        if options.stop:
            model._require_tokenizer()
        if isinstance(prompt, Mapping) or not isinstance(prompt, Iterable):
            raise TypeError(
                f"a prompt is a string, token ids or a list of messages, not {prompt!r}"
            )
        given: Any = prompt
        if isinstance(given, str) or (len(given) and isinstance(given[0], Mapping)):
            return model._require_tokenizer().encode_prompt(given, options.continue_last)
        ids = checked_ids(given, model.config.vocab_size)
        if ids.ndim != 1:
            raise ValueError(f"a prompt's ids must be one row, not shape {ids.shape}")
        if not len(ids) and not model.tokenizer:
            raise ValueError("a model without a tokenizer needs at least one token to start from")
        tokens: list[int] = ids.tolist()
        return tokens or model._require_tokenizer().encode_prompt("")

    def _pieces(self, ids: list[int]) -> list[str]:
        tokenizer = self.model.tokenizer
        return list(map(tokenizer.decoder().push if tokenizer else "{} ".format, ids))

    def _request(
        self, prompt: Prompt, options: Options, paused: bool = False, owner: object = None
    ) -> Request[Generation]:
        ids = self._checked(prompt, options)
        complete = functools.partial(self._complete, prompts=[ids], options=options, owner=owner)
        return Request(self._queue, lambda request: complete(request)[0], paused)

    def _stream(self, ids: list[int], options: Options) -> Iterator[Token]:
        request = self._request(ids, options)._start()
        try:
            yield from request
        finally:
            request.cancel()

    def _complete(
        self,
        request: Request[Any],
        prompts: list[list[int]],
        options: Options,
        streams: Sequence[int] = (0,),
        owner: object = None,
    ) -> list[Generation]:
        """`streams` numbers the prompts for their seeds. An `owner` may reuse its earlier cache."""
        kept = [prompt[-self.model.config.block_size :] for prompt in prompts]
        cached = 0
        if options.max_tokens and request._wait_for_turn():
            longest = max(map(len, kept)) + options.max_tokens
            with self._pool.lease(options.adapter, len(kept), longest) as lease:
                cached = lease.cached(owner, kept[0])
                lease.begin()
                contexts = Contexts(lease.session, [list(prompt) for prompt in kept])
                filled = contexts.fill([cached] * len(kept), lambda: request._cancelled)
                seen = kept if options.repetition_penalty != 1 else []
                lease.session.set_samplers([options.sampler(i) for i in streams], seen)
                replies = sample_replies(contexts, self.model.tokenizer, options, request)
                lease.keep(owner if filled else None, contexts.tokens[0])
        else:
            replies = [Reply(None, options) for _ in kept]
        return [
            Generation(
                text="".join(token.text for token in reply.tokens),
                tokens=[token.id for token in reply.tokens],
                finish_reason=reply.finish_reason or "cancelled",
                prompt_tokens=len(used),
                truncated=len(prompt) - len(used),
                cached_tokens=cached,
                seed=options.seed_of(i),
                details=reply.tokens,
                prompt_pieces=self._pieces(used) if "attention" in options.inspect else [],
            )
            for i, prompt, used, reply in zip(streams, prompts, kept, replies, strict=True)
        ]
