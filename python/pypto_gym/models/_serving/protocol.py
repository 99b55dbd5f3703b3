"""The requests that the server accepts. Any other field is refused, so that none is ignored."""

import json
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from .errors import ApiError

_Count = Annotated[int, Meta(ge=1)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Token = Annotated[int, Meta(ge=0)]
_Stop = Annotated[str, Meta(min_length=1, max_length=256)]

# Clients often send these at the value that asks for nothing.
_ONLY_AS = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "suffix": "",
    "logprobs": False,
    "top_logprobs": 0,
    "store": False,
    "modalities": ["text"],
    "response_format": {"type": "text"},
    "parallel_tool_calls": True,
}
# They label a request, and have no bearing on its answer.
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")


class _Object(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class _StreamOptions(_Object):
    include_usage: bool = False


class Request(_Object):
    model: str | None = None
    max_tokens: _Count | None = None
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=16)] = msgspec.field(default_factory=list)
    ignore_eos: bool = False
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: _Fraction | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    min_p: _Fraction | None = None
    seed: int | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    frequency_penalty: _Penalty = 0.0
    presence_penalty: _Penalty = 0.0
    logit_bias: dict[_Token, Annotated[float, Meta(ge=-100, le=100)]] = msgspec.field(default_factory=dict)


class CompletionRequest(Request, kw_only=True):
    prompt: str | list[_Token | str | list[_Token]]


class _Function(_Object):
    name: str
    arguments: str


class _ToolCall(_Object, omit_defaults=False):
    function: _Function
    id: str = ""
    type: Literal["function"] = "function"
    index: int | None = None


class _Message(_Object):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    # OpenAI's client adds these to an answer, which its user then sends back.
    refusal: None = None
    parsed: None = None
    audio: None = None
    function_call: None = None
    annotations: Annotated[list[Any], Meta(max_length=0)] | None = None

    def for_template(self) -> dict[str, Any]:
        message: dict[str, Any] = msgspec.to_builtins(self)
        if self.content is None and self.role != "assistant":
            raise ApiError(400, f"a message of the role '{self.role}' has no content", "messages")
        if isinstance(self.content, list):
            if any(part.get("type") != "text" or not isinstance(part.get("text"), str) for part in self.content):
                raise ApiError(400, "this server takes only text, and a message has a part that is not", "messages")
            message["content"] = "\n".join(part["text"] for part in self.content)
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = _decode(call["function"]["arguments"], "a tool call's 'arguments'")
        return {"content": ""} | message | ({"role": "system"} if self.role == "developer" else {})


class _Tool(_Object):
    type: Literal["function"]
    function: dict[str, Any]


class _TemplateOptions(_Object):
    """No others, since `apply_chat_template` would take some for its own, such as another template."""

    enable_thinking: bool | None = None


class ChatRequest(Request, kw_only=True):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    max_completion_tokens: _Count | None = None
    tools: list[_Tool] = msgspec.field(default_factory=list)
    tool_choice: Literal["auto", "none"] = "auto"
    chat_template_kwargs: _TemplateOptions = msgspec.field(default_factory=_TemplateOptions)


_Request = TypeVar("_Request", bound=Request)


def _decode(text: bytes | str, what: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(400, f"{what} is not a JSON object: {error}") from None


def parse(body: bytes, kind: type[_Request]) -> _Request:
    fields = {name: value for name, value in _decode(body, "the body").items() if value is not None}
    for name, wanted in _ONLY_AS.items():
        given = fields.pop(name, wanted)
        if given != wanted or type(given) is not type(wanted):
            raise ApiError(400, f"'{name}' can only be {json.dumps(wanted)} here", name, "unsupported_value")
    for name in _LABELS:
        fields.pop(name, None)
    if unknown := sorted(fields.keys() - kind.__struct_fields__):
        raise ApiError(400, f"this server does not support '{unknown[0]}'", unknown[0], "unsupported_parameter")
    try:
        return msgspec.convert(fields, kind, str_keys=True)
    except (msgspec.ValidationError, OverflowError) as error:
        place = re.search(r"(?:`\$\.|required field `(?!.*`\$))(\w+)", str(error))
        raise ApiError(400, str(error), place[1] if place else None) from None
