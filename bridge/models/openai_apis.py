"""OpenAI's two protocols: chat completions (also Ollama, llama.cpp and most gateways) and responses."""

import abc
import json
from collections.abc import Sequence
from typing import Any

import openai

from fuzzer.bridge import models
from fuzzer.bridge.failures import BackendError
from fuzzer.bridge.models import Endpoint, Json, Progress, Reply, Tool, ToolCall
from fuzzer.bridge.prices import Usage

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


class _OpenAI(models.Model):
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        super().__init__(endpoint)
        self._timeout_s = timeout_s
        self._client = openai.OpenAI(
            api_key=endpoint.key,
            base_url=endpoint.base_url,
            max_retries=0,
            timeout=openai.Timeout(timeout_s, connect=models.CONNECT_TIMEOUT_S),
            http_client=openai.DefaultHttpxClient(**models.client_options(endpoint)),
        )

    def close(self) -> None:
        self._client.close()

    def stream(
        self, system: str, history: list[Json], tools: Sequence[Tool], max_tokens: int, progress: Progress
    ) -> Reply:
        try:
            return self._stream(system, history, tools, max_tokens, progress)
        except BackendError:
            raise
        except openai.APIStatusError as error:
            raise models.status_error(
                error.status_code, error.response.headers, error.body, self.endpoint.model
            ) from None
        except Exception as error:
            if type(error) is openai.APIError:  # An error event inside the stream.
                raise models.status_error(200, {}, error.body, self.endpoint.model) from None
            raise models.transport_error(error, self._client.base_url, self._timeout_s) from None

    @abc.abstractmethod
    def _stream(
        self, system: str, history: list[Json], tools: Sequence[Tool], max_tokens: int, progress: Progress
    ) -> Reply: ...


def _function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def _usage(input_tokens: int | None, output_tokens: int | None, details: object) -> Usage:
    read, written = (getattr(details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Usage(max(0, (input_tokens or 0) - read - written), output_tokens or 0, read, written)


def _keep_reasoning(kept: Json, delta: openai.BaseModel) -> str:
    """Collect the fields that DeepSeek, Gemini and gateways add and want back. Returns their text."""
    added = {name: value for name, value in (delta.model_extra or {}).items() if name in _REASONING and value}
    for name, value in added.items():
        kept[name] = kept[name] + value if name in kept and isinstance(value, str | list) else value
    return "".join(value for value in added.values() if isinstance(value, str))


class ChatCompletions(_OpenAI):
    _limit_option = "max_tokens"
    _asks_for_usage = True

    def adapt(self, complaint: str) -> bool:
        if self._limit_option == "max_tokens" and "max_completion_tokens" in complaint:
            self._limit_option = "max_completion_tokens"
        elif self._asks_for_usage and "stream_options" in complaint:
            self._asks_for_usage = False
        else:
            return False
        return True

    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in results]

    def _stream(
        self, system: str, history: list[Json], tools: Sequence[Tool], max_tokens: int, progress: Progress
    ) -> Reply:
        request: dict[str, Any] = {self._limit_option: max_tokens}
        request["messages"] = [{"role": "system", "content": system}, *history]
        if self._asks_for_usage:
            request["stream_options"] = {"include_usage": True}
        if tools:
            request["tools"] = [{"type": "function", "function": _function(tool)} for tool in tools]

        text, refusal, finish, usage = "", "", None, None
        reasoning: Json = {}
        pieces: list[Json] = []
        at_index: dict[int, Json] = {}
        with self._client.chat.completions.create(
            model=self.endpoint.model, stream=True, **request
        ) as chunks:
            for chunk in chunks:
                if counted := chunk.usage:
                    usage = _usage(
                        counted.prompt_tokens, counted.completion_tokens, counted.prompt_tokens_details
                    )
                for choice in chunk.choices or ():
                    finish = choice.finish_reason or finish
                    if choice.delta is None:
                        continue
                    text += choice.delta.content or ""
                    refusal += choice.delta.refusal or ""
                    progress(_keep_reasoning(reasoning, choice.delta) + (choice.delta.content or ""))
                    for part in choice.delta.tool_calls or ():
                        piece = at_index.get(part.index)
                        # Some servers give every call the same index, and tell them apart by id.
                        if piece is None or (part.id and part.id != piece["id"] and piece["name"]):
                            made_up_id = f"call_{len(history)}_{len(pieces)}"
                            piece = at_index[part.index] = {
                                "id": part.id or made_up_id,
                                "name": "",
                                "json": "",
                                "reasoning": {},
                            }
                            pieces.append(piece)
                        _keep_reasoning(piece["reasoning"], part)
                        if part.function:
                            piece["name"] = part.function.name or piece["name"]
                            piece["json"] += part.function.arguments or ""
                            progress(part.function.arguments or "")
        if finish is None:
            raise EOFError("the stream ended early")

        calls = tuple(ToolCall(p["id"], p["name"], models.parse_arguments(p["json"])) for p in pieces)
        message: Json = {"role": "assistant", "content": text if text or calls else "(empty)", **reasoning}
        if calls:  # Written anew, since servers refuse a history that holds the model's own broken JSON.
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments or {})},
                    **piece["reasoning"],
                }
                for call, piece in zip(calls, pieces, strict=True)
            ]
        refusal = refusal or "content filter" * (finish == "content_filter")
        return Reply(text, calls, usage, (message,), finish == "length", refusal)


class Responses(_OpenAI):
    _keeps_reasoning = True

    def adapt(self, complaint: str) -> bool:
        if self._keeps_reasoning and "encrypted" in complaint:
            self._keeps_reasoning = False
            return True
        return False

    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": text} for call, text in results
        ]

    def _stream(
        self, system: str, history: list[Json], tools: Sequence[Tool], max_tokens: int, progress: Progress
    ) -> Reply:
        # The user's source is not left on the server, so the model's reasoning travels with the history.
        request: dict[str, Any] = {"instructions": system, "input": history, "store": False}
        if self._keeps_reasoning:
            request["include"] = ["reasoning.encrypted_content"]
        if tools:
            request["tools"] = [{"type": "function", "strict": False, **_function(tool)} for tool in tools]
        create = self._client.responses.create
        with create(
            model=self.endpoint.model, max_output_tokens=max_tokens, stream=True, **request
        ) as events:
            for event in events:
                progress(getattr(event, "delta", ""))
                if event.type == "response.completed" or event.type == "response.incomplete":
                    return _reply(event.response)
                if event.type == "response.failed":
                    body = event.response.error and event.response.error.to_dict(warnings=False)
                    raise models.status_error(200, {}, body, self.endpoint.model)
                if event.type == "error":
                    raise models.status_error(200, {}, event.to_dict(warnings=False), self.endpoint.model)
        raise EOFError("the stream ended early")


def _reply(response: openai.types.responses.Response) -> Reply:
    calls = tuple(
        ToolCall(item.call_id, item.name, models.parse_arguments(item.arguments))
        for item in response.output
        if item.type == "function_call"
    )
    counted = response.usage
    usage = (
        _usage(counted.input_tokens, counted.output_tokens, counted.input_tokens_details) if counted else None
    )
    reason = response.incomplete_details.reason if response.incomplete_details else None
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    declined = " ".join(part.refusal or "no reason given" for part in parts if part.type == "refusal")
    # The server refuses reasoning that nothing follows.
    items = tuple(
        item.to_dict(exclude_none=True) for item in response.output if calls or response.output_text
    )
    refusal = declined or "content filter" * (reason == "content_filter")
    return Reply(response.output_text, calls, usage, items, reason == "max_output_tokens", refusal)
