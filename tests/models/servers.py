"""Starts `tilewright serve` on loopback, in this process or in one of its own."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import threading
import time

import openai
from tiny_models import save_with_tokenizer, tiny

import pypto_gym
from pypto_gym.models._serving.engine import Engine
from pypto_gym.models._serving.server import Server

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}\n{% endfor %}a:"


def save_chatty(folder, name="llama", context=256):
    """A tiny model whose tokens are bytes. Returns it and its tokenizer."""
    model = tiny(name, vocab_size=259, max_position_embeddings=context)
    tokenizer = save_with_tokenizer(model, folder)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return model, tokenizer


class Address:
    def __init__(self, port, key="none"):
        self.port = port
        self.client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0, timeout=300)

    def send(self, body, path="/v1/completions", method="POST", **headers):
        """Returns the connection, with its answer unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): each for name, each in headers.items()
        }
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection

    def ask(self, *arguments, **options):
        """The status and the JSON of the answer."""
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def wait_for_requests(self, count):
        wait_until(lambda: self.ask(None, "/health", "GET")[1]["requests"] == count)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def serving(model, tokenizer, cache_tokens=1024, max_batch=4, most_requests=8, key=None):
    """Its `engine` and `report` are attributes of the address."""
    report = pypto_gym.patch(model)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        contextlib.closing(Engine("org/tiny", model, tokenizer, cache_tokens, max_batch)) as engine,
    ):
        address = Address(listener.getsockname()[1], key or "none")
        address.engine, address.report, address.failures = engine, report, []
        server = Server(engine, listener, "127.0.0.1", most_requests, key)

        def serve():
            try:
                server.serve_until_stopped()
            except pypto_gym.models.ModelError as error:
                address.failures.append(error)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
            address.client.close()


@contextlib.contextmanager
def command_serving(folder, *options):
    """Its `process` is an attribute of the address."""
    command = [sys.executable, "-m", "tilewright", "serve", str(folder), "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = re.search(r"http://127\.0\.0\.1:(\d+)/v1", process.stdout.readline())
            assert found, process.stderr.read()
            address = Address(int(found[1]))
            address.process = process
            yield address
        finally:
            process.kill()
