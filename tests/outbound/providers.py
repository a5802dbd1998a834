"""A local server in OpenAI's and Anthropic's formats, as far as the tests read them."""

import gzip
import json

from .upstream import Handler

INPUT, OUTPUT = 20, 30


def events(*items):
    names = [f"event: {it['type']}\n" if "type" in it else "" for it in items]
    return "".join(f"{a}data: {json.dumps(b)}\n\n" for a, b in zip(names, items, strict=True))


def chat(call, text):
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    if not call.get("stream"):
        return {"choices": [{"message": {"role": "assistant", "content": text}}], "usage": usage}
    chunks = [{"choices": [{"delta": {"content": it}}], "usage": None} for it in text]
    last = [{"choices": [], "usage": usage}] * ("stream_options" in call)
    return events(*chunks, *last) + "data: [DONE]\n\n"


def responses(call, text):
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    if not call.get("stream"):
        return {"output": [], "usage": usage}
    return events(
        {"type": "response.created", "response": {"usage": None}},
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.completed", "response": {"output": [], "usage": usage}},
    )


def messages(call, text):
    usage = {"input_tokens": INPUT - 5, "cache_creation_input_tokens": 5}
    usage |= {"cache_read_input_tokens": 9000, "output_tokens": OUTPUT}
    message = {"type": "message", "role": "assistant", "content": []}
    if not call.get("stream"):
        return message | {"content": [{"type": "text", "text": text}], "usage": usage}
    return events(
        {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    )


def embeddings(call, text):
    return {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7, "total_tokens": 7}}


FORMATS = {"completions": chat} | {it.__name__: it for it in (responses, messages, embeddings)}


class Provider(Handler):
    """Once `finish` is set, it answers in capitals. Till then /slow lacks its last byte."""

    def do_POST(self):
        call = json.loads(self.body())
        prompt = call["messages"][0]["content"] if "messages" in call else call["input"]
        self.server.seen.append(prompt)
        is_slow = self.path.startswith("/slow")
        is_slow or self.server.finish.wait()
        status, headers = self.server.script.popleft() if self.server.script else (200, {})
        reply = FORMATS[self.path.rpartition("/")[2]](call, prompt.upper())
        is_stream = isinstance(reply, str)
        body = (reply if is_stream else json.dumps(reply)).encode()
        headers = headers | {
            "Content-Type": "text/event-stream" if is_stream else "application/json"
        }
        if "gzip" in self.headers.get("Accept-Encoding", "") and not is_slow:
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.head(status, headers, len(body))
        self.wfile.write(body[:-1])
        self.server.finish.wait()
        self.wfile.write(body[-1:])
