"""An OpenAI-compatible server on the loopback address, whose replies a test sets."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-not-a-real-key"
STORY = "The cat sat down <script>. A comet ate the town. The cat sat still there."
OPTIONS = {"model": "m", "draws": 4, "segment_words": 6, "retries": 0, "prompt": "A cat."}


def completion(text, finish_reason="stop", usage=None, **message):
    choice = {"message": {"content": text, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server, message = self.server, body["messages"][0]["content"]
        with server.lock:
            server.seen.append(self.headers["Authorization"])
            server.requests.append((self.headers, body))
            server.busy += 1
            server.busiest, count = max(server.busiest, server.busy), len(server.seen)
        time.sleep(server.delay)
        if "yes or no" in message:
            text = server.verdict(message.partition("Passage:")[2], count)
        else:
            text = server.tale(body["seed"])
        status, reply = server.reply(text, body)
        if server.fails(count):
            reply, status = {"error": {"message": self.headers["Authorization"]}}, 500
        with server.lock:
            server.busy -= 1
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.send_header("Location", server.moved_to)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.lock, server.seen, server.busy, server.busiest = threading.Lock(), [], 0, 0
        server.verdict = lambda passage, count: "**Yes.**" if "cat" in passage else "No it does not"
        server.tale = "Tale {} of the old bakery.".format
        server.fails, server.delay = lambda count: False, 0.005
        server.reply, server.requests, server.moved_to = lambda text, body: completion(text), [], ""
        server.handle_error = lambda *arguments: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def scores(result):
    return result.table("segments")["score"].to_pylist()
