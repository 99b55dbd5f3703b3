"""The server's answers, through OpenAI's client."""

import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from servers import save_chatty, serving, wait_until

import pypto_gym
from pypto_gym.models._serving import gate, runners

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # What the client says of /v1/completions.

HELLO = [{"role": "user", "content": "你好"}]
GREEDY = {"model": "org/tiny", "temperature": 0, "max_tokens": 24}


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    return save_chatty(tmp_path_factory.mktemp("chatty"))


@pytest.fixture(scope="module")
def server(chatty):
    with serving(copy.deepcopy(chatty[0]), chatty[1]) as address:
        yield address
        assert not address.report.fallbacks


def stock_tokens(model, tokenizer, text, count=24, **options):
    ids = tokenizer(text, return_tensors="pt").input_ids
    return model.generate(ids, max_new_tokens=count, **options)[0, ids.shape[1] :].tolist()


def stock_text(model, tokenizer, *arguments, **options):
    return tokenizer.decode(stock_tokens(model, tokenizer, *arguments, **options), skip_special_tokens=True)


def complete(server, prompt="Once", **options):
    return server.client.completions.create(prompt=prompt, **GREEDY | options).choices[0]


@pytest.fixture
def held(monkeypatch):
    """The model takes a step only when this semaphore lets it."""
    steps, sample = threading.Semaphore(0), runners.Sampler.choose
    monkeypatch.setattr(runners.Sampler, "choose", lambda *args: steps.acquire(timeout=120) and sample(*args))
    yield steps
    steps.release(10_000)


def test_chat_gives_the_stock_answer_whole_and_streamed(server, chatty):
    expected = stock_text(*chatty, "s:Be brief\nu:你好\na:")
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief"}]}, *HELLO]
    whole = server.client.chat.completions.create(messages=messages, **GREEDY, n=1, user="me")
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens, whole.usage.total_tokens) == (22, 24, 46)
    with server.client.chat.completions.stream(
        messages=messages, **GREEDY, stream_options={"include_usage": True}
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
    assert "".join(each.choices[0].delta.content or "" for each in chunks[:-1]) == expected
    assert chunks[-2].choices[0].finish_reason == "length" and chunks[-1].usage == whole.usage
    follow_up = [*messages, whole.choices[0].message, *HELLO]
    assert server.client.chat.completions.create(messages=follow_up, **GREEDY).choices[0].message.role == "assistant"


def test_completions_take_text_or_tokens(server, chatty):
    expected, ids = stock_text(*chatty, "Once"), chatty[1]("Once").input_ids
    assert [complete(server, prompt).text for prompt in ("Once", ["Once"], ids, [ids])] == [expected] * 4
    *events, done = server.send({"prompt": "Once", "stream": True} | GREEDY).getresponse().read().split(b"\n\n")[:-1]
    choices = [json.loads(each.removeprefix(b"data: "))["choices"][0] for each in events]
    assert done == b"data: [DONE]" and "".join(each["text"] for each in choices) == expected
    assert [each["finish_reason"] for each in choices] == [None] * (len(choices) - 1) + ["length"]


def test_the_answer_ends_with_the_context(server):
    usage = server.client.completions.create(prompt="x" * 250, **GREEDY).usage
    assert (usage.completion_tokens, usage.total_tokens) == (6, 256)


def test_stop_strings_span_tokens(server, chatty):
    letters = {
        "logit_bias": {str(token): 100 for token in chatty[1]("abcdefgh").input_ids},
        "temperature": 1,
        "seed": 1,
    }
    text = complete(server, **letters).text
    stop = text[9:12]
    choice = complete(server, **letters, stop=["never", stop])
    assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], "stop")
    chunks = list(server.client.completions.create(prompt="Once", **GREEDY | letters, stop=stop, stream=True))
    assert "".join(each.choices[0].text for each in chunks) == choice.text
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert complete(server, **letters, stop=text[-2:] + "!").text == text


def test_an_end_token_stops_the_answer(chatty):
    model, tokenizer = copy.deepcopy(chatty[0]), chatty[1]
    tokens = stock_tokens(model, tokenizer, "Once")
    model.generation_config.eos_token_id = [tokens[5]]
    with serving(model, tokenizer) as server:
        choice = complete(server, max_tokens=tokens.index(tokens[5]) + 1)
        assert (choice.text, choice.finish_reason) == (tokenizer.decode(tokens[: tokens.index(tokens[5])]), "stop")
        assert complete(server, extra_body={"ignore_eos": True}).finish_reason == "length"


def test_each_request_has_its_own_settings_and_seed(server, chatty):
    settings = [
        {"temperature": 1.5, "seed": 1},
        {"temperature": 1.5, "seed": 2},
        {"temperature": 1, "top_p": 0.5, "seed": -7},
    ]
    settings += [
        {},
        {"temperature": 2, "top_p": 0},
        {"extra_body": {"repetition_penalty": 1.5}},
        {"presence_penalty": 2},
    ]
    alone = [complete(server, **each).text for each in settings]
    with ThreadPoolExecutor(len(settings)) as pool:
        assert list(pool.map(lambda each: complete(server, **each).text, settings)) == alone
    assert len(set(alone[:4])) == 4 and alone[3] == alone[4] == stock_text(*chatty, "Once")
    assert alone[5] == stock_text(*chatty, "Once", repetition_penalty=1.5)
    assert complete(server, temperature=1.5).text != complete(server, temperature=1.5).text


def test_a_model_that_cannot_be_batched_answers_in_turn(tmp_path):
    model, tokenizer = save_chatty(tmp_path, "qwen3_5_text")
    expected = stock_text(model, tokenizer, "Once")
    with serving(model, tokenizer) as server, ThreadPoolExecutor(3) as pool:
        seeded = {"temperature": 1, "seed": 3}
        first, greedy, again = pool.map(lambda each: complete(server, **each).text, [seeded, {}, seeded])
        assert not server.engine.is_batched and greedy == expected and first == again != greedy
        assert complete(server, logit_bias={str(tokenizer("z").input_ids[0]): 100}).text == "z" * 24


def test_reasoning_and_tool_calls_are_parsed(tmp_path, monkeypatch):
    model, tokenizer = save_chatty(tmp_path, "qwen3")
    tokenizer.chat_template = "{{ tools }}{{ messages[-1].content }}<|im_start|>assistant\n\n"
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    model.resize_token_embeddings(260, mean_resizing=False)
    model.generation_config.eos_token_id = 256
    said = '<think>Hm</think>\n\nWait.<tool_call>{"name": "look", "arguments": {"at": 1}}</tool_call>'
    script = [*tokenizer(said).input_ids, 256]
    tokens = iter(script * 2)
    monkeypatch.setattr(runners.Sampler, "choose", lambda *_: next(tokens))
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    with serving(model, tokenizer) as server:
        create = server.client.chat.completions.create
        choice = create(model="tiny", messages=HELLO, tools=tools).choices[0]
        (call,) = choice.message.tool_calls
        assert (choice.message.reasoning_content, choice.finish_reason) == ("Hm", "tool_calls")
        assert choice.message.content == "Wait."
        assert (call.function.name, json.loads(call.function.arguments)) == ("look", {"at": 1})
        messages = [*HELLO, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "sky"}]
        chunks = [each.choices[0] for each in create(model="tiny", messages=messages, tools=tools, stream=True)]
        assert [each.delta.tool_calls[0].function.name for each in chunks if each.delta.tool_calls] == ["look"]


def test_another_template_than_the_architectures_own_is_not_parsed(tmp_path):
    chatty = save_chatty(tmp_path, "qwen3")
    expected = stock_text(*chatty, "u:你好\na:")
    with serving(*chatty) as server:
        assert server.client.chat.completions.create(messages=HELLO, **GREEDY).choices[0].message.content == expected


def test_only_its_own_model_is_served(server):
    assert [each.id for each in server.client.models.list()] == ["org/tiny"]
    assert server.client.models.retrieve("org/tiny").id == "org/tiny"
    with pytest.raises(openai.NotFoundError, match="has only the model 'org/tiny'"):
        complete(server, model="org/other")
    for path in ("/load_model", "/reset", "/v1/responses", "/docs"):
        status, answer = server.ask({"model": "org/other"}, path)
        assert status == 404 and path in answer["error"]["message"]


def chat(**fields):
    return {"messages": HELLO} | fields


def picture(url):
    return chat(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        (b"{", None, "not a JSON object"),
        (b"[]", None, "not a JSON object"),
        (b'{"prompt": "\xff"}', None, "not a JSON object"),
        (b'{"prompt": "\\ud800"}', None, "not a JSON object"),
        (b'{"prompt": "a", "top_p": NaN}', None, "not a JSON object"),
        pytest.param(b'{"user": ' + b"[" * 100_000, None, "not a JSON object", id="deep"),
        ({}, "prompt", "missing required field"),
        ({"prompt": ""}, "prompt", "empty"),
        ({"prompt": ["a", "b"]}, "prompt", "one prompt"),
        ({"prompt": [259]}, "prompt", "none is numbered 259"),
        ({"prompt": [-1]}, "prompt", ">= 0"),
        ({"prompt": "x" * 256}, "prompt", "has 256 tokens, and the context holds 256"),
        ({"prompt": "a", "logprobs": 0}, "logprobs", "can only be false"),
        ({"prompt": "a", "suffix": "b"}, "suffix", "can only be"),
        (chat(n=2), "n", "can only be 1"),
        (chat(response_format={"type": "json_object"}), "response_format", "can only be"),
        (chat(generation_config="{}"), "generation_config", "does not support"),
        (chat(chat_template_kwargs={"chat_template": "x"}), "chat_template_kwargs", "unknown field"),
        (chat(max_tokens=0), "max_tokens", ">= 1"),
        (chat(temperature="hot"), "temperature", "Expected `float"),
        (chat(temperature=10**400), "temperature", "."),
        (chat(stop=[""]), "stop", "length >= 1"),
        (chat(logit_bias={"259": 1}), "logit_bias", "none is numbered 259"),
        (chat(tool_choice="required"), "tool_choice", "Invalid enum"),
        (chat(tools=[{"type": "function", "function": {}}]), "tools", "no known way to call tools"),
        (chat(messages=[]), "messages", "length >= 1"),
        (chat(messages=[{"content": "a"}]), "messages", "missing required field `role`"),
        (chat(messages=[{"role": "user"}]), "messages", "has no content"),
        (picture("cat.png"), "messages", "only text"),
    ],
)
def test_a_bad_request_is_told_why(server, body, param, message):
    path = "/v1/chat/completions" if isinstance(body, dict) and "messages" in body else "/v1/completions"
    status, answer = server.ask(body, path)
    assert (status, answer["error"]["type"], answer["error"]["param"]) == (400, "invalid_request_error", param)
    assert message in answer["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_web_pages_are_refused(server, headers, status):
    assert server.ask({"prompt": "a", "max_tokens": 1}, **headers)[0] == status


def test_a_body_is_bounded_in_size_and_time(server, monkeypatch):
    large = json.dumps({"prompt": "x" * 2**20}).encode()
    assert server.ask(large)[0] == server.ask(iter([large[:100], large[100:]]))[0] == 413
    monkeypatch.setattr(gate, "BODY_SECONDS", 0.01)
    assert server.ask(b"{", Content_Length="10")[0] == 408


def test_a_key_is_required_if_there_is_one(chatty):
    with serving(copy.deepcopy(chatty[0]), chatty[1], key="secret") as server:
        assert complete(server).text
        assert server.ask({"prompt": "a"})[0] == server.ask({"prompt": "a"}, Authorization="Bearer sécret")[0] == 401


def test_the_queue_is_bounded_and_work_stops_when_clients_leave(server, held):
    scheduler = server.engine.runner._manager.batch_processor.scheduler
    connections = [server.send({"prompt": "a", "max_tokens": 200, "stream": bool(each % 2)}) for each in range(8)]
    server.wait_for_requests(8)
    with pytest.raises(openai.RateLimitError):
        complete(server)
    for connection in connections:
        connection.close()
    server.wait_for_requests(0)
    held.release(4)  # One step, of the 200 that each asked for.
    wait_until(lambda: not scheduler.has_pending_requests())
    held.release(10_000)
    assert complete(server).finish_reason == "length"


def test_one_request_fails_alone(chatty):
    model, tokenizer = copy.deepcopy(chatty[0]), chatty[1]
    expected = stock_text(model, tokenizer, "Once")
    model.model.embed_tokens.weight[258] = torch.nan
    with serving(model, tokenizer) as server, ThreadPoolExecutor(4) as pool:
        stream = lambda: list(server.client.completions.create(prompt=[1, 258], **GREEDY, stream=True))  # noqa: E731
        for _ in range(2):  # The second time, the pages that held NaN are used again.
            bad = [pool.submit(complete, server, [258] * 70), pool.submit(stream)]
            assert [each.text for each in pool.map(complete, [server] * 2)] == [expected] * 2
            assert all("not finite" in str(each.exception()) for each in bad)
            assert bad[0].exception().status_code == 500


def test_a_cache_that_cannot_be_allocated_is_refused(chatty):
    with pytest.raises(pypto_gym.models.ModelError, match="not enough memory for a cache of"):
        serving(copy.deepcopy(chatty[0]), chatty[1], cache_tokens=2**50, max_batch=2**50).__enter__()


def test_the_server_stops_if_the_model_fails(chatty):
    model = copy.deepcopy(chatty[0])
    with serving(model, chatty[1]) as server:
        complete(server)
        pypto_gym.unpatch(model)
        model.register_forward_hook(lambda *_: 1 / 0)
        with pytest.raises(openai.InternalServerError, match="division by zero"):
            complete(server)
        wait_until(lambda: server.failures)
