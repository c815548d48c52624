"""The names that other programs are written against, in one sitting on the default device."""

import asyncio

import numpy as np
import pytest
from small_models import TEXT

import nanogpt as ng

MESSAGES = [{"role": "user", "content": "the fox"}, {"role": "assistant", "content": "jumps"}]


@pytest.fixture(autouse=True)
def as_default(device, monkeypatch, tmp_path):
    monkeypatch.setenv("NANOGPT_DEVICE", device)
    monkeypatch.chdir(tmp_path)


def test_tensors(device):
    array = np.eye(3, dtype=np.float32)
    t, w = ng.asarray(array, device="cpu"), ng.asarray(array, requires_grad=True)
    ng.sum(ng.nn.gelu(t @ w)).backward()
    assert w.grad.device == device
    np.testing.assert_allclose(w.grad, np.where(array, 1.083, 0.5), atol=1e-3)


@pytest.mark.filterwarnings("ignore::nanogpt.UnknownCharacterWarning")
def test_models_training_and_generation(device):
    tok = ng.BPETokenizer.train([TEXT], vocab_size=80)
    config = ng.GPTConfig(vocab_size=100, block_size=32, n_layer=1, n_head=2, n_embd=16)
    model = ng.GPT(config, tokenizer=tok, device=None, precision="auto", seed=0)
    ids = np.array([tok.encode_conversation(MESSAGES, completion=False)[0]])
    assert model(ids).shape == (*ids.shape, 100)
    model.loss(ids, ids).backward()
    assert model.parameters()["token_embedding"].grad.shape == (100, 16)

    trainer = ng.Trainer(model, batch_size=2, optimizer="adamw", learning_rate=1e-2, seed=0)
    assert float(trainer.step(ids, ids)) > float(trainer.step(ids, ids))
    assert trainer.fit([MESSAGES] * 9, steps=1)[-1].step == 3
    trainer.save("run.zip")
    model = ng.Trainer.load("run.zip", device=None).model
    model.create_lora("poet", rank=8, alpha=16, variables=["*cAttn"])
    model.attach_lora("poet")
    model.detach_lora()
    assert model.embed(["the dog", "fox"]).shape == (2, 16)
    model.save("model.zip")

    gen, options = ng.Generator("model.zip"), {"max_tokens": 3, "seed": 1, "ignore_eos": True}
    out = gen.generate(MESSAGES[:1], temperature=1.0, top_k=None, top_p=None, **options)
    assert (len(out.tokens), out.finish_reason, gen.model.device) == (3, "length", device)

    async def streamed():
        return "".join([token.text async for token in gen.astream(MESSAGES[:1], **options)])

    assert asyncio.run(streamed()) == out.text
    assert gen.generate_batch([MESSAGES[:1], "the", [11]], **options)[0].tokens == out.tokens
    assert len(gen.beam_search("the", beams=4, max_tokens=2)) == 4
