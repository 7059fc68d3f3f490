"""A stand-in for the Hugging Face Hub on loopback, with the replies that `huggingface_hub` tells apart."""

import hashlib
import json
import re
from urllib.parse import urlsplit

from tests.loopback import Handler, Server

TOKEN = "hf_granted"
_COMMIT = "c" * 40
_REQUEST = re.compile(r"/(?:api/(?:models|datasets)/)?([\w.-]+/[\w.-]+)(?:/(revision|tree|resolve|auth-check)(.*))?")


class Hub(Server):
    """`repositories` maps a name to a folder. Anyone may list a `gated` one, and only `TOKEN` reads its files."""

    def __init__(self):
        super().__init__(_Handler)
        self.repositories, self.gated, self.sent = {}, set(), []


class _Handler(Handler):
    def do_GET(self):
        hub = self.server
        name, action, rest = found.groups() if (found := _REQUEST.fullmatch(urlsplit(self.path).path)) else [None] * 3
        if self.headers.get("authorization") == "Bearer hf_expired":
            return self.reply(401, b"", {"X-Error-Message": "Invalid credentials in Authorization header"})
        if name not in hub.repositories:  # It does not tell a stranger whether a private one exists.
            return self.reply(401, b"", {"X-Error-Message": "Invalid username or password."})
        granted = self.headers.get("authorization") == f"Bearer {TOKEN}"
        if action in ("resolve", "auth-check") and name in hub.gated and not granted:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        files = {path.name: path.read_bytes() for path in hub.repositories[name].iterdir()}
        if action == "resolve":
            content = files[file := rest.rpartition("/")[2]]
            hub.sent += [file] * (self.command == "GET")
            return self.reply(200, content, {"X-Repo-Commit": _COMMIT, "ETag": hashlib.sha1(content).hexdigest()})
        listing = [{"type": "file", "path": file, "size": len(own), "oid": _COMMIT} for file, own in files.items()]
        return self.reply(200, json.dumps(listing if action == "tree" else {"id": name, "sha": _COMMIT}).encode())

    do_HEAD = do_GET
