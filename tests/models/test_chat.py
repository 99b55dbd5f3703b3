"""Sampling and the chat of `tilewright generate`."""

import io
import os
import signal

import pytest
import torch
import transformers
from servers import save_chatty

from pypto_gym.models._chat import Chat
from tilewright._cli import main


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def generate(tmp_path, capsys, monkeypatch):
    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin) if isinstance(stdin, str) else stdin)
        capsys.readouterr()
        assert main(["generate", str(tmp_path), "--max-new-tokens", "8", *map(str, arguments)]) == status
        return capsys.readouterr()

    verbosity = transformers.logging.get_verbosity()
    yield run
    transformers.logging.set_verbosity(verbosity)


def stock_answer(model, tokenizer, text, **options):
    ids = tokenizer(text, return_tensors="pt").input_ids
    answer = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, **options)[0, ids.shape[1] :]
    return tokenizer.decode(answer, skip_special_tokens=True)


def test_sampling_gives_the_stock_tokens_for_a_seed(tmp_path, generate):
    chatty = save_chatty(tmp_path)
    options = {"temperature": 1.4, "top_k": 30, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.2}
    flags = [each for name, value in options.items() for each in (f"--{name.replace('_', '-')}", value)]
    torch.manual_seed(5)
    expected = stock_answer(*chatty, "s:S\nu:two\nlines\na:", do_sample=True, **options)
    assert generate("--prompt", "-", "--system", "S", "--seed", 5, *flags, stdin="two\nlines").out == expected + "\n"
    assert generate("--prompt", "a", "--top-k", 99).out != generate("--prompt", "a", "--top-k", 99).out


@pytest.mark.parametrize("option", ["--temperature=-1", "--temperature=nan", "--top-p=2", "--top-k=1.5"])
def test_a_bad_option_is_refused(generate, option):
    with pytest.raises(SystemExit, match="2"):
        generate(option)


@pytest.mark.parametrize("name", ["llama", "gemma4_text", "qwen3_5_text"])
def test_each_piped_line_is_a_turn(tmp_path, generate, name):
    chatty, history, expected = save_chatty(tmp_path, name), "", ""
    for line in ("one", "二", "three"):
        answer = stock_answer(*chatty, f"{history}u:{line}\na:")
        history, expected = f"{history}u:{line}\na:{answer}\n", f"{expected}{answer}\n"
    assert generate(stdin="one\n\n二\nthree").out == expected


def test_the_cache_is_kept_until_the_context_is_full(tmp_path, generate, monkeypatch):
    _, tokenizer = save_chatty(tmp_path, context=128)
    calls, take = [], Chat._take_cache

    def spy(chat, prompt):
        cache = take(chat, prompt)
        calls.append((tokenizer.decode(prompt), len(prompt), cache.get_seq_length()))
        return cache

    monkeypatch.setattr(Chat, "_take_cache", spy)
    lines = ["first", "second", "x" * 130, "y" * 60, "last"]
    err = generate("--system", "S", stdin="\n".join(lines), status=1).err
    assert "the message has 139 tokens" in err and "no longer sees 2 of the earlier turns" in err
    assert calls[1][2] >= calls[0][1] and calls[2][0] == f"s:S\nu:{lines[3]}\na:" and len(calls) == 4


def test_ctrl_c_stops_only_the_answer(tmp_path, generate, monkeypatch):
    chatty, put, count = save_chatty(tmp_path), transformers.TextStreamer.put, iter(range(100))
    ids = chatty[1]("u:one\na:", return_tensors="pt").input_ids
    cut = chatty[1].decode(chatty[0].generate(ids, max_new_tokens=3)[0, ids.shape[1] :])
    second = stock_answer(*chatty, f"u:one\na:{cut}\nu:two\na:")

    def put_and_interrupt(streamer, tokens):
        put(streamer, tokens)
        if next(count) == 3:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(transformers.TextStreamer, "put", put_and_interrupt)
    assert generate(stdin=Terminal("one\ntwo\n")).out == f"> {cut}\n> {second}\n> \n"
