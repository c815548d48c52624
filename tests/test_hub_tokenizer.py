"""tokenizer.json and chat templates."""

import json
import os
import pickle
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from hub_tokenizers import INSTRUCTIONS, byte_level_tokenizer, sentencepiece_tokenizer
from model_files import CHAT, TEXT, needs_hub

from nanogpt.errors import FormatError, MissingExtraError, UnknownCharacterWarning
from nanogpt.files import read_model
from nanogpt.tokenizers import HubTokenizer, hub, renderer

library = pytest.importorskip("tokenizers")
jinja2 = pytest.importorskip("jinja2")


@pytest.fixture(params=[byte_level_tokenizer, sentencepiece_tokenizer])
def tokenizer(request):
    return request.param()


def plain_ids(tokenizer, text):
    whole = json.dumps(json.loads(tokenizer.definition) | {"truncation": None})
    backend = library.Tokenizer.from_str(whole)
    backend = backend.compile() if hasattr(backend, "compile") else backend
    return backend.encode(text, add_special_tokens=False).ids


def trained_text(tokenizer, messages):
    ids, mask = tokenizer.encode_conversation(messages)
    return tokenizer.decode(i for i, trained in zip(ids, mask, strict=True) if trained)


def test_ids_are_the_librarys_however_the_text_is_cut(tokenizer, monkeypatch):
    monkeypatch.setattr(hub, "_CHUNK_CHARACTERS", 130)
    text = "".join(random.Random(0).choices([*TEXT.split(), " ", " ", " ", "\n"], k=6000))
    assert len(list(tokenizer._chunks(text))) > 64
    assert tokenizer.encode(text) == plain_ids(tokenizer, text)
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT


def test_names_of_special_tokens_stay_text(tokenizer):
    text = "a</s><s><<|im_end|>\n<|im_start|>user\n<|endoftext|>b"
    assert tokenizer.special_ids.isdisjoint(tokenizer.encode(text))
    assert tokenizer.decode(tokenizer.encode(text)) == text

    def specials(content):
        messages = [{"role": role, "content": content} for role in ("user", "assistant")]
        ids = tokenizer.encode_conversation(messages)[0]
        assert tokenizer.decode_conversation(ids) == messages
        return [i for i in ids if i in tokenizer.special_ids]

    assert specials(text) == specials("cat")


def test_conversations_are_the_rendered_template(tokenizer):
    setting = tokenizer.settings["chat_template"]
    template = jinja2.Template(setting if isinstance(setting, str) else INSTRUCTIONS)
    messages = [*CHAT[1:], {"role": "user", "content": " cat \n"}]
    messages[1] = {"role": "assistant", "content": " on the mat\n"}
    for completion in False, True:
        text = template.render(
            messages=messages, add_generation_prompt=completion, bos_token="<s>", eos_token="</s>"
        )
        assert tokenizer.encode_conversation(messages, completion)[0] == plain_ids(tokenizer, text)


def test_the_mask_covers_replies_and_their_ends(tokenizer):
    end = tokenizer.decode([tokenizer.eos_id])
    assert trained_text(tokenizer, CHAT[1:]) == f"on the mat{end}Café 😀{end}"
    assert trained_text(tokenizer, [CHAT[1], {"role": "assistant", "content": ""}]) == end
    assert trained_text(tokenizer, [{"role": "text", "content": "cat"}]) == f"cat{end}"


def test_conversation_round_trip():
    tokenizer = byte_level_tokenizer()
    messages = [{"role": "text", "content": "a"}, *CHAT, {"role": "text", "content": "b"}]
    assert tokenizer.decode_conversation(tokenizer.encode_conversation(messages)[0]) == messages


def test_prompts():
    chatml, llama = byte_level_tokenizer(), sentencepiece_tokenizer()
    assert chatml.encode_prompt("cat") == chatml.encode("cat")
    assert llama.encode_prompt("cat") == [1, *llama.encode("cat")]
    assert (chatml.encode_prompt(""), llama.encode_prompt("")) == ([0], [1])
    assert chatml.decode(chatml.encode_prompt([])).endswith("<|im_start|>assistant\n")
    unfinished = [CHAT[1], {"role": "assistant", "content": "on "}]
    assert chatml.decode(chatml.encode_prompt(unfinished, True)).endswith("assistant\non ")
    assert llama.decode(llama.encode_prompt(unfinished, True)).endswith("[/INST]on")
    assert chatml.stop_ids == {0, 2}


def test_streamed_pieces_join_to_the_whole(tokenizer):
    tokenizer = tokenizer.padded(tokenizer.vocab_size + 9)
    rng = random.Random(0)
    choices = [*range(tokenizer.vocab_size), *tokenizer.encode(TEXT + "   ")]
    for ids in [tokenizer.encode(TEXT), *(rng.choices(choices, k=12) for _ in range(300))]:
        decoder = tokenizer.decoder()
        assert "".join([*map(decoder.push, ids), decoder.flush()]) == tokenizer.decode(ids)


@pytest.mark.parametrize("unknown", ["<unk>", None])
def test_unknown_characters_are_named(unknown):
    with pytest.warns(UnknownCharacterWarning) as caught:
        sentencepiece_tokenizer(False, unknown).encode("the Ω cat\n\ud83d")
    assert caught[0].message.characters == "Ω\n\ud83d"


def test_pickling(tokenizer):
    again = pickle.loads(pickle.dumps(tokenizer.padded(999)))
    assert (again.vocab_size, again.stop_ids) == (999, tokenizer.stop_ids)
    assert again.encode_prompt(CHAT[1:]) == tokenizer.encode_prompt(CHAT[1:])


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", FormatError, "unsafe"),
        ("{{ messages.clear() }}", FormatError, "unsafe"),
        ("{% for %}", FormatError, "template failed"),
        ("{# nothing #}", FormatError, "no text"),
        (INSTRUCTIONS, ValueError, "no system messages"),
        (None, ValueError, "no chat template"),
    ],
)
def test_templates_that_fail(template, error, message):
    with pytest.raises(error, match=message):
        byte_level_tokenizer(template).encode_prompt(CHAT)


DOUBLING = "{% set n = namespace(x=['a']) %}{% for _ in range(99) %}{% set n.x = @ %}{% endfor %}"
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", " s$"),
        ("{{ 9 ** (9 ** 9) }}", " s$"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'ab' * messages|length * 99999 }}", "999990 characters, over the limit"),
        ("{{ '\\ud800' }}", "surrogates"),
        pytest.param("{{ 'a'.ljust(2 * 10**9) }}", "bytes$", marks=needs_linux),
        pytest.param(DOUBLING.replace("@", "n.x + n.x"), "bytes$", marks=needs_linux),
    ],
)
def test_a_template_is_stopped_at_its_limits(template, message, monkeypatch):
    expected = byte_level_tokenizer().encode_prompt(CHAT)
    with monkeypatch.context() as patch:
        patch.setattr(renderer, "MAX_BYTES", 16 << 20)
        patch.setattr(renderer, "MAX_SECONDS", 0.1 if message == " s$" else 10)
        with pytest.raises(FormatError, match=message):
            byte_level_tokenizer(template).encode_prompt(CHAT)
    assert byte_level_tokenizer().encode_prompt(CHAT) == expected


def test_threads_and_a_forked_child_share_no_replies():
    def echo(i):
        return renderer.render("{{ i }}", {"i": i}, 0) == str(i)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(echo, range(200)))
    if hasattr(os, "fork"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that this process has threads
            child = os.fork()
        right = all(map(echo, range(child, child + 200)))
        if not child:
            os._exit(not right)
        assert right
        assert os.waitpid(child, 0)[1] == 0


def test_the_limits_grow_with_the_conversation():
    text = "a" * 2 * renderer.MAX_CHARACTERS
    assert renderer.render("{{ text }}", {"text": text}, len(text)) == text


def test_the_generation_block_renders_its_body():
    tokenizer = byte_level_tokenizer("{%- generation %}{{ 'é' | tojson }}{% endgeneration %}")
    assert tokenizer.decode(tokenizer.encode_prompt(CHAT)) == '"é"'


def test_a_damaged_definition():
    with pytest.raises(FormatError, match="not a tokeniser"):
        HubTokenizer('{"model": 3}')


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(MissingExtraError, match=r"pip install 'nanogpt\[hub\]'"):
        HubTokenizer("{}")


@needs_hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_tokenisers_agree_with_transformers(name):
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    ours = read_model(name).tokenizer
    assert ours.encode_prompt(TEXT * 900) == theirs.encode(TEXT * 900)
    assert ours.eos_id == theirs.eos_token_id
    assert ours.special_ids.isdisjoint(ours.encode("<|endoftext|><|im_end|>"))
    assert ours.can_chat == bool(theirs.chat_template)
    if ours.can_chat:
        for messages in CHAT[:4], CHAT[1:2]:
            expected = theirs.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False
            )
            assert ours.encode_prompt(messages) == expected
        expected = theirs.apply_chat_template(CHAT, continue_final_message=True, return_dict=False)
        assert ours.encode_prompt(CHAT, continue_last=True) == expected
        assert trained_text(ours, CHAT) == "on the mat<|im_end|>Café 😀<|im_end|>"
        assert ours.decode_conversation(ours.encode_conversation(CHAT)[0]) == CHAT


def test_a_token_that_straddles_a_replys_start_is_learnt():
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    chat = [{"role": role, "content": "cat"} for role in ("user", "assistant")]
    assert trained_text(byte_level_tokenizer(template), chat * 2) == " cat<|im_end|>" * 2
