"""GPT-2 and SmolLM2 from the Hub, used as people use them."""

import io
import json
import sys
from pydoc_data.topics import topics

import numpy as np
import pytest
from model_files import needs_hub

import nanogpt as ng
from nanogpt.cli import main

pytestmark = needs_hub
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BOTH = pytest.mark.parametrize("name", [GPT2, SMOL])


@BOTH
def test_greedy_tokens_are_those_of_transformers(name):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    prompt = "The lighthouse keeper climbed the stairs, and"
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(name).encode(prompt)])
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    theirs.generation_config.eos_token_id = None
    expected = theirs.generate(ids, max_new_tokens=50, do_sample=False)[0, -50:].tolist()
    generator = ng.Generator(name, precision="fp32")
    assert generator.generate(prompt, 50, temperature=0, ignore_eos=True).tokens == expected


@BOTH
def test_int8_raises_perplexity_by_less_than_a_hundredth(name):
    model = ng.load(name, precision="fp32")
    prose = " ".join((topics["objects"] + topics["execmodel"] + topics["exceptions"]).split())
    ids = model.tokenizer.encode(prose)[:3000]
    assert len(ids) == 3000
    exact = model.perplexity(ids)
    model.quantize("int8")
    assert model.perplexity(ids) < 1.01 * exact < 60


def test_chat_remembers_earlier_turns(monkeypatch, capsys):
    turns = [
        "Hello, my name is Alice.",
        "What is the capital of France?",
        "And what is the capital of Italy?",
        "What is my name?",
    ]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(turns)))
    assert main(["chat", SMOL, "--temperature=0", "--max-tokens=40", "--stop=\n"]) == 0
    _, france, italy, name = capsys.readouterr().out.splitlines()
    assert "Paris" in france
    assert "Rome" in italy
    assert "Alice" in name


def test_lora_lowers_held_out_loss_and_leaves_the_base_alone(tmp_path):
    def talk(n):
        question, answer = f"What comes after {n}?", f"Arr, after {n} comes {n + 1}, matey!"
        return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

    def held_out_loss(model):
        losses = []
        for n in range(70, 75):
            ids, mask = map(np.array, model.tokenizer.encode_conversation(talk(n)))
            losses.append(float(model.loss([ids[:-1]], [np.where(mask, ids, -1)[1:]])))
        return np.mean(losses)

    data, out = tmp_path / "talks.jsonl", tmp_path / "tuned.zip"
    data.write_text("\n".join(json.dumps({"messages": talk(n)}) for n in range(40)))
    assert main(["finetune", GPT2, str(data), "--lora", "x", "-o", str(out)]) == 0
    tuned = ng.load(out)
    after = held_out_loss(tuned)
    tuned.detach_lora()
    assert after < held_out_loss(tuned) / 2
    for name, t in ng.load(GPT2).parameters().items():
        assert t.numpy().tobytes() == tuned.parameters()[name].numpy().tobytes()
