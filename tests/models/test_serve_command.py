"""`tilewright serve`, as a process."""

import importlib.util
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from servers import command_serving, save_chatty

from tilewright._cli import main

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # What the client says of /v1/completions.


def _assert_clean_exit(process):
    out, err = process.communicate(timeout=60)
    # Processes of the tests skip their last collection, and Triton then reports its objects as leaked.
    assert (process.returncode, out, err.partition("nanobind: leaked")[0]) == (0, "", "")


def test_what_stops_it_from_starting_gets_one_line(capsys, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "model", "--port", str(taken.getsockname()[1])]) == 1
    assert "cannot listen on port" in capsys.readouterr().err
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "uvicorn" else name)
    assert main(["serve", "model"]) == 1
    assert capsys.readouterr().err == "tilewright: the server needs uvicorn: pip install 'tilewright[serve]'\n"


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_ends_it_cleanly_in_the_middle_of_an_answer(tmp_path, number):
    save_chatty(tmp_path, context=100_000)
    with command_serving(tmp_path, "--cache-tokens", 100_000) as server:
        assert [each.laddr.ip for each in psutil.Process(server.process.pid).net_connections()] == ["127.0.0.1"]
        stream = server.client.completions.create(model=str(tmp_path), prompt="a", max_tokens=99_000, stream=True)
        next(stream)
        server.process.send_signal(number)
        with pytest.raises(openai.APIError, match="the server is stopping"):
            list(stream)
        _assert_clean_exit(server.process)


def _ask(server, model, number):
    """One of 200 requests. Returns its text, or None if it was not meant to get one."""
    chance, client = random.Random(number), server.client
    text = f"{number}: " + "".join(chance.choices("abcdefgh ", k=chance.randint(1, 300)))
    options = {"model": model, "max_tokens": chance.randint(1, 40), "seed": number, "temperature": number % 3 / 2}
    kind = number % 10
    if kind == 0:
        assert server.ask(b'{"prompt": ' + text.encode())[0] == 400
    elif kind == 1:
        status, answer = server.ask({"prompt": text, f"field{number}": 1})
        assert (status, answer["error"]["param"]) == (400, f"field{number}")
    elif kind == 2:
        with client.completions.create(prompt=text, **options | {"max_tokens": 200}, stream=True) as stream:
            next(stream)
    elif kind == 3:
        server.send({"prompt": text}, **({"Content_Length": "9999"} if number % 20 == 3 else {})).close()
    elif kind < 7:
        chunks = client.chat.completions.create(messages=[{"role": "user", "content": text}], **options, stream=True)
        return "".join(each.choices[0].delta.content or "" for each in chunks)
    else:
        return client.completions.create(prompt=text, **options).choices[0].text
    return None


@pytest.mark.slow
def test_200_mixed_requests_from_16_clients(tmp_path):
    """The cache is too small for all of them at once, so that some are preempted."""
    save_chatty(tmp_path, context=512)
    with command_serving(tmp_path, "--cache-tokens", 2048) as server, ThreadPoolExecutor(16) as pool:
        process, sizes = psutil.Process(server.process.pid), []
        alone = [_ask(server, tmp_path.name, number) for number in range(200)]
        assert len(set(alone)) > 110
        for _ in range(3):
            assert list(pool.map(lambda number: _ask(server, tmp_path.name, number), range(200))) == alone
            server.wait_for_requests(0)
            sizes.append(process.memory_info().rss / 2**20)
        print("MiB after each 200 requests:", sizes)
        assert sizes[-1] - sizes[0] < 8
        server.process.send_signal(signal.SIGINT)
        _assert_clean_exit(server.process)
