#!/usr/bin/env python3
"""usage: open_page.py FOLDER SCREENSHOT

Serves the browser example to headless Chromium, waits until it ends, and prints its state and its last line.
"""

import base64
import functools
import http.server
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def messages(connection):
    pending = b""
    while piece := connection.recv(1 << 16):
        *whole, pending = (pending + piece).split(b"\0")
        yield from map(json.loads, whole)


def watch(connection, address, screenshot):
    replies, numbers, session = messages(connection), itertools.count(1), {}

    def ask(method, **parameters):
        number = next(numbers)
        connection.sendall(
            json.dumps({"id": number, "method": method, "params": parameters, **session}).encode() + b"\0"
        )
        return next(reply for reply in replies if reply.get("id") == number).get("result", {})

    target = ask("Target.createTarget", url=address)["targetId"]
    session.update(ask("Target.attachToTarget", targetId=target, flatten=True))
    ask("Emulation.setDeviceMetricsOverride", width=800, height=740, deviceScaleFactor=1, mobile=False)
    expression = "(s => s ? s.dataset.state + ': ' + s.textContent : 'running')(document.getElementById('status'))"
    state, deadline = "running", time.monotonic() + 600
    while state.startswith("running") and time.monotonic() < deadline:
        time.sleep(0.5)
        state = ask("Runtime.evaluate", expression=expression).get("result", {}).get("value", "running")
    Path(screenshot).write_bytes(base64.b64decode(ask("Page.captureScreenshot")["data"]))
    print(state)


def main():
    folder, screenshot = sys.argv[1:]
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    ours, theirs = socket.socketpair()
    # Chromium reads commands from descriptor 3, and answers on 4. It can reach only this server.
    line = """exec chromium --headless --remote-debugging-pipe --disable-background-networking "$@" \
              --host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE 127.0.0.1" --no-proxy-server 3<&0 4>&0"""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        with subprocess.Popen(["sh", "-c", line, "sh", *flags], stdin=theirs, stderr=subprocess.DEVNULL) as browser:
            theirs.close()
            try:
                watch(ours, f"http://127.0.0.1:{server.server_port}/", screenshot)
            finally:
                browser.terminate()


if __name__ == "__main__":
    main()
