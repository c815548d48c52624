"""Requests from threads and asyncio: order, limits, pausing and cancelling."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_models import small_model

import nanogpt as ng
from nanogpt.generation.session import Session

ENDLESS = {"max_tokens": 10**9, "seed": 0}


@pytest.fixture
def generator():
    generator = ng.Generator(small_model(), max_queue=3)
    yield generator
    generator.cancel()


def running(generator):
    request = generator.submit([1], **ENDLESS)
    next(iter(request))
    return request


def test_requests_wait_in_order_in_a_bounded_queue(generator):
    first = running(generator)
    second, third, fourth = (generator.submit([1], **ENDLESS) for _ in range(3))
    assert generator.queue_length == 3
    with pytest.raises(ng.QueueFullError, match="3 requests"):
        generator.generate([1])
    third.cancel()
    assert (third.result().finish_reason, third.result().tokens) == ("cancelled", [])
    assert [r.state for r in (first, second, third)] == ["running", "waiting", "done"]
    first.cancel()
    assert first.result().finish_reason == "cancelled"
    assert first.result().tokens
    next(iter(second))
    assert (fourth.state, generator.queue_length) == ("waiting", 1)
    with pytest.raises(TimeoutError, match="waiting"):
        fourth.result(0)


def test_a_paused_request_lets_others_by_and_goes_on_unchanged(generator):
    expected = generator.generate([1], 30, seed=0)
    request = generator.submit([1], max_tokens=30, seed=0, paused=True)
    assert request.state == "paused"
    assert [token.id for token in request.step() + request.step(3)] == expected.tokens[:4]
    other = running(generator)
    other.pause()
    assert (request.state, other.state) == ("paused", "paused")
    generator.generate([2, 3], 9)
    request.resume()
    assert request.result() == expected
    assert request.step() == []


def test_a_failed_request_does_not_stall_the_next(generator):
    first = running(generator)
    generator.model.create_lora("gone")
    failing, last = generator.submit([1], adapter="gone"), generator.submit([1], max_tokens=2)
    generator.model.delete_lora("gone")
    first.cancel()
    with pytest.raises(ValueError, match="gone"):
        failing.result()
    assert len(last.result().tokens) == 2


def test_a_request_that_cannot_start_does_not_stall_the_next(generator, monkeypatch):
    monkeypatch.setattr("nanogpt.generation.requests.start_thread", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        generator.submit([1])
    assert len(generator.generate([1], 2).tokens) == 2


def test_leaving_a_stream_cancels_it(generator):
    for _ in generator.stream([1], **ENDLESS):
        break
    assert len(generator.generate([1], 2).tokens) == 2
    assert generator.queue_length == 0


def test_a_long_prompt_is_cancelled_half_way_and_then_read_afresh(monkeypatch):
    generator = ng.Generator(small_model(text=True, n_layer=1, block_size=1200))
    question, chat = "dog " * 280, generator.chat(max_tokens=3, temperature=0)
    feed, passes = Session.feed, []

    def feed_and_cancel(*arguments):
        passes.append(feed(*arguments))
        generator.cancel()

    with monkeypatch.context() as patch:
        patch.setattr(Session, "feed", feed_and_cancel)
        assert (chat.send(question).finish_reason, len(passes)) == ("cancelled", 1)
    again = chat.retry(inspect="logits")
    ids = generator.model.tokenizer.encode_prompt(chat.messages[:1])
    assert again.cached_tokens == 0
    np.testing.assert_allclose(again.details[0].logits, generator.model([ids])[0, -1], atol=1e-4)


@pytest.mark.one_tier
def test_threads_get_what_they_would_get_alone(device):
    generator = ng.Generator(small_model(device, n_layer=1))

    def work(i):
        return generator.generate([i] * (i + 1), 5, seed=i)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(map(work, range(8)))


def test_asyncio(generator):
    async def streamed(seed):
        return [token.id async for token in generator.astream([1], max_tokens=9, seed=seed)]

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(generator.submit([1], **ENDLESS), 0.01)
        awaited = await generator.submit([1], max_tokens=9, seed=0)
        return [awaited.tokens, *await asyncio.gather(*map(streamed, (1, 2, 3)))]

    assert asyncio.run(main()) == [generator.generate([1], 9, seed=s).tokens for s in range(4)]


@pytest.mark.one_tier
def test_exit_with_work_in_flight(device):
    code = f"""
import nanogpt as ng
generator = ng.Generator(ng.GPT(ng.GPTConfig(n_layer=1, n_embd=16), device={device!r}))
next(iter(generator.submit([1], max_tokens=10**9)))
generator.submit([1], paused=True)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
