"""Gathers a model's reply from a response, or from the chunks of a stream."""

from collections import defaultdict

from ._value import at

_USAGE = {
    "input_tokens": ["prompt_tokens", "input_tokens"],
    "output_tokens": ["completion_tokens", "output_tokens"],
    "cache_read.input_tokens": [
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",
    ],
    "cache_write.input_tokens": [
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",
    ],
    "reasoning.output_tokens": ["completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens"],
}


class Reply:
    """Reads Chat Completions, Responses and Messages, as the clients' objects or as dicts."""

    def __init__(self) -> None:
        self.id: str | None = None
        self.model: str | None = None
        self.finish_reason: str | None = None
        self.error: str | None = None
        self.streamed = False
        self._whole: object = None
        self._counts: dict[str, int] = {}
        self._cache_apart = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: defaultdict[object, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    @property
    def awaits_end(self) -> bool:
        return self.streamed and not self.finish_reason

    def add(self, piece: object) -> None:
        kind = str(at(piece, "type"))
        if isinstance(piece, str):
            self._text.append(piece)
        elif (choices := at(piece, "choices")) is not None:
            self._read_head(piece)
            for choice in choices:
                if not at(choice, "index"):
                    self._add_choice(choice)
        elif kind.startswith("response."):
            self._add_responses_event(kind, piece)
        elif kind.startswith(("message_", "content_block_")):
            self._add_anthropic_event(kind, piece)
        elif at(piece, "output") is not None:
            self._read_response(piece)
        elif at(piece, "content") is not None:
            self._read_head(piece)
            self.finish_reason = at(piece, "stop_reason")
            self._whole = [{"role": "assistant", "content": at(piece, "content")}]
        elif kind == "error":
            self.error = str(at(piece, "message") or at(piece, "error", "message"))
        elif piece is not None and not self.streamed:
            self._whole = piece

    def _read_head(self, response: object) -> None:
        self.id = at(response, "id") or self.id
        self.model = at(response, "model") or self.model
        if (usage := at(response, "usage")) is None:
            return
        for key, paths in _USAGE.items():
            for path in paths:
                if isinstance(count := at(usage, *path.split(".")), int):
                    self._counts[key] = count
                    break
        self._cache_apart = at(usage, "prompt_tokens") is None and at(usage, "input_tokens_details") is None

    def _add_choice(self, choice: object) -> None:
        self.finish_reason = at(choice, "finish_reason") or self.finish_reason
        if (message := at(choice, "message")) is not None:
            self._whole = [message]
            return
        self.streamed = True
        delta = at(choice, "delta")
        self._text.append(at(delta, "content") or at(delta, "refusal") or "")
        self._reasoning.append(at(delta, "reasoning_content") or at(delta, "reasoning") or "")
        for call in at(delta, "tool_calls") or []:
            function = at(call, "function")
            self._add_call(at(call, "index"), at(call, "id"), at(function, "name"), at(function, "arguments"))

    def _read_response(self, response: object) -> None:
        self._read_head(response)
        self._whole = at(response, "output")
        self.finish_reason = at(response, "incomplete_details", "reason") or at(response, "status")
        self.error = at(response, "error", "message")

    def _add_responses_event(self, kind: str, event: object) -> None:
        self.streamed = True
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self._read_response(at(event, "response"))
        elif kind == "response.output_text.delta":
            self._text.append(at(event, "delta"))

    def _add_anthropic_event(self, kind: str, event: object) -> None:
        self.streamed = True
        self._read_head(at(event, "message") if kind == "message_start" else event)
        index, block, delta = at(event, "index"), at(event, "content_block"), at(event, "delta")
        self.finish_reason = at(delta, "stop_reason") or self.finish_reason
        self._text.append(at(delta, "text") or "")
        self._reasoning.append(at(delta, "thinking") or "")
        if kind == "content_block_start" and at(block, "type") == "tool_use":
            self._add_call(index, at(block, "id"), at(block, "name"), None)
        elif index in self._calls:
            self._add_call(index, None, None, at(delta, "partial_json"))

    def _add_call(self, index: object, call_id: str | None, name: str | None, arguments: str | None) -> None:
        call = self._calls[index]
        if call_id:
            call["id"] = [call_id]
        call["name"].append(name or "")
        call["arguments"].append(arguments or "")

    def tokens(self) -> dict[str, int]:
        """Returns the counts by the conventions' names. Anthropic leaves the cache out of its input."""
        counts = dict(self._counts)
        if self._cache_apart and "input_tokens" in counts:
            counts["input_tokens"] += sum(count for key, count in counts.items() if key.startswith("cache_"))
        return counts

    def messages(self) -> object:
        if self._whole is not None:
            return self._whole
        texts = {"reasoning": "".join(self._reasoning), "text": "".join(self._text)}
        parts = [{"type": kind, "content": text} for kind, text in texts.items() if text]
        for call in self._calls.values():
            parts.append({"type": "tool_call"} | {field: "".join(pieces) for field, pieces in call.items()})
        return [{"role": "assistant", "parts": parts}] if parts else None
