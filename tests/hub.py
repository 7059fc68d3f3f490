"""A stand-in for the Hugging Face Hub on loopback, with the replies that `huggingface_hub` tells apart."""

import hashlib
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

from tests.loopback import Handler, Server

TOKEN = "hf_granted"
_REQUEST = re.compile(
    r"/(?:api/models/|(?:api/)?datasets/)?([\w.-]+/[\w.-]+)"
    r"(?:/(revision|tree|resolve|auth-check|paths-info)(?:/\w+/?(.*))?)?"
)


class Hub(Server):
    """`repositories` maps a name to a folder. Anyone may list a `gated` one, and only `TOKEN` reads its files."""

    def __init__(self):
        super().__init__(_Handler)
        self.repositories, self.gated, self.sent, self.commit = {}, set(), [], "c" * 40


class _Handler(Handler):
    def do_GET(self):
        hub, url, posted = self.server, urlsplit(self.path), self.body().decode()
        name, action, inner = found.groups() if (found := _REQUEST.fullmatch(unquote(url.path))) else [None] * 3
        if self.headers.get("authorization") == "Bearer hf_expired":
            return self.reply(401, b"", {"X-Error-Message": "Invalid credentials in Authorization header"})
        if name not in hub.repositories:  # It does not tell a stranger whether a private one exists.
            return self.reply(401, b"", {"X-Error-Message": "Invalid username or password."})
        granted = self.headers.get("authorization") == f"Bearer {TOKEN}"
        if action in ("resolve", "auth-check") and name in hub.gated and not granted:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        root = hub.repositories[name]
        if not (path := root / (inner or "")).exists():
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})
        if action == "resolve":
            hub.sent += [inner] * (self.command == "GET")
            content = path.read_bytes()
            return self.reply(200, content, {"X-Repo-Commit": hub.commit, "ETag": hashlib.sha1(content).hexdigest()})
        if action == "tree":
            listed = path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
        elif action == "paths-info":
            listed = [root / own for own in parse_qs(posted)["paths"] if (root / own).exists()]
        else:
            return self.reply(200, json.dumps({"id": name, "sha": hub.commit}).encode())
        return self.reply(200, json.dumps([_entry(own, root, hub.commit) for own in sorted(listed)]).encode())

    do_HEAD = do_POST = do_GET


def _entry(path, root, commit):
    kind = "directory" if path.is_dir() else "file"
    return {"type": kind, "path": str(path.relative_to(root)), "size": path.stat().st_size, "oid": commit}
