"""Anthropic's messages protocol."""

from collections.abc import Sequence
from typing import Any

import anthropic

from fuzzer.bridge import models
from fuzzer.bridge.models import Endpoint, Json, Progress, Reply, Tool, ToolCall, refusal
from fuzzer.bridge.prices import Usage


class Messages(models.Model):
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        super().__init__(endpoint)
        self._timeout_s = timeout_s
        self._caching = True
        self._client = anthropic.Anthropic(
            api_key=None if endpoint.bearer else endpoint.key,
            auth_token=endpoint.key if endpoint.bearer else None,
            base_url=endpoint.base_url,
            max_retries=0,
            timeout=anthropic.Timeout(timeout_s, connect=models.CONNECT_TIMEOUT_S),
            http_client=anthropic.DefaultHttpxClient(**models.client_options(endpoint)),
        )

    def close(self) -> None:
        self._client.close()

    def adapt(self, complaint: str) -> bool:
        if self._caching and "cache_control" in complaint:
            self._caching = False
            return True
        return False

    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in results]
        return [{"role": "user", "content": blocks}]

    def stream(
        self, system: str, history: list[Json], tools: Sequence[Tool], max_tokens: int, progress: Progress
    ) -> Reply:
        request: dict[str, Any] = {"system": system, "messages": history, "max_tokens": max_tokens}
        if self._caching:  # Each step sends the whole conversation again.
            request["extra_body"] = {"cache_control": {"type": "ephemeral"}}
        if tools:
            request["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ]
        try:
            with self._client.messages.stream(model=self.endpoint.model, **request) as events:
                for event in events:
                    if event.type == "content_block_delta":
                        parts = (
                            getattr(event.delta, name, "") for name in ("text", "partial_json", "thinking")
                        )
                        progress("".join(part or "" for part in parts))
                message = events.get_final_message()
            if message.stop_reason is None:
                raise EOFError("the stream ended early")
            return _reply(message)
        except anthropic.APIStatusError as error:
            raise models.status_error(
                error.status_code, error.response.headers, error.body, self.endpoint.model
            ) from None
        except Exception as error:
            raise models.transport_error(error, self._client.base_url, self._timeout_s) from None


def _reply(message: anthropic.types.Message) -> Reply:
    text, calls = "", []
    blocks: list[Json] = []
    for block in message.content:
        if block.type == "text":
            text += block.text
            if block.text.strip():  # The server refuses an empty block of text, even its own.
                blocks.append({"type": "text", "text": block.text})
        elif block.type == "tool_use":
            calls.append(
                ToolCall(block.id, block.name, block.input if isinstance(block.input, dict) else None)
            )
            blocks.append({"type": "tool_use", "id": block.id, "name": block.name, "input": block.input})
        else:
            blocks.append(block.to_dict(exclude_none=True))
    counted = message.usage
    usage = counted and Usage(
        counted.input_tokens or 0,
        counted.output_tokens or 0,
        counted.cache_read_input_tokens or 0,
        counted.cache_creation_input_tokens or 0,
    )
    return Reply(
        text,
        tuple(calls),
        usage or None,
        ({"role": "assistant", "content": blocks},) if text.strip() or calls else (),
        cut_off=message.stop_reason in ("max_tokens", "model_context_window_exceeded"),
        refusal=refusal(message.to_dict(warnings=False).get("stop_details"))
        * (message.stop_reason == "refusal"),
    )
