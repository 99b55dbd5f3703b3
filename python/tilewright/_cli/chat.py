"""The interactive chat of `tilewright generate`."""

import contextlib
import importlib
import io
import signal
import sys
from collections.abc import Iterator
from typing import Any


def _note(text: object) -> None:
    print(f"({text})", file=sys.stderr, flush=True)


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # It gives `input` its editing keys and its history.
    _note("Ctrl-C stops an answer, and Ctrl-D ends the chat")
    while True:
        try:
            yield input("> ")
        except KeyboardInterrupt:
            print()
        except EOFError:
            print()
            return


@contextlib.contextmanager
def _stopping_at_ctrl_c(chat: Any) -> Iterator[None]:
    """A second one does not wait for the next token, and drops the turn."""

    def handle(*_: object) -> None:
        if not chat.interrupt():
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, handle)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def converse(chat: Any, most_tokens: int, streamer: Any) -> int:
    """Each line of the standard input is a turn. Returns the command's status."""
    from pypto_gym.models import ModelError

    is_typed, status = sys.stdin.isatty(), 0
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    for text in filter(None, map(str.strip, _typed_lines() if is_typed else sys.stdin)):
        with _stopping_at_ctrl_c(chat) if is_typed else contextlib.nullcontext():
            try:
                reply = chat.reply(text, most_tokens, streamer)
            except ModelError as error:
                print(f"tilewright: {error}", file=sys.stderr, flush=True)
                status = int(not is_typed)
                continue
            if reply.forgotten_turns:
                _note(f"the context was full, so the model no longer sees {reply.forgotten_turns} of the earlier turns")
            if reply.tokens == most_tokens:
                _note(f"the answer ends at {most_tokens} tokens, which --max-new-tokens sets")
    return status
