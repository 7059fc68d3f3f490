"""A stand-in for W&B's server on loopback, with as much of its protocol as the real client needs here."""

import gzip
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.loopback import Handler, Server


@dataclass
class Run:
    entity: str
    project: str
    fields: dict = field(default_factory=dict)
    state: str = "running"
    lines: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)

    @property
    def history(self):
        return [json.loads(line) for line in self.lines]

    def curve(self, metric):
        return [(row["step"], row[metric]) for row in self.history if metric in row]


class Refusal(Exception):
    pass


class WandbServer(Server):
    """It keeps every line at the offset that the client gives, so a step that is sent twice shows twice.

    `faults` maps an operation's name, "file_stream" or "upload" to an HTTP status, or to "hang".
    """

    def __init__(self):
        super().__init__(_Handler)
        self.runs, self.deleted, self.faults = {}, set(), {}
        self.calls, self.strays = [], []

    def named(self, name):
        (run,) = (run for run in self.runs.values() if run.fields["displayName"] == name)
        return run

    def admit(self, operation):
        self.calls.append(operation)
        if (fault := self.faults.get(operation)) == "hang":
            self.closing.wait()
            raise Refusal(503, "closed")
        if fault:
            raise Refusal(fault, "scripted refusal")

    def graphql(self, query, given):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        self.admit(operation)
        if operation == "UpsertBucket":
            return {"upsertBucket": {"bucket": self._upsert(given)}}
        run = self.runs.get(given.get("name"))
        if operation == "RunResumeStatus":
            return {"model": {"bucket": run and self._resumed(run)}}
        if operation in ("Run", "RunHistoryKeys", "RunFiles"):
            return {"project": {"run": run and self._described(run)}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/{given['run']}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "CreateArtifact":  # As for one that it has already, which ends the exchange.
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": {}}}}
        if operation == "ArtifactType":
            return {"project": None}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}}
        return {}

    def stream(self, run_id, body):
        self.admit("file_stream")
        run, files = self.runs[run_id], body.get("files", {})
        if chunk := files.get("wandb-history.jsonl"):
            run.lines[chunk["offset"] : chunk["offset"] + len(chunk["content"])] = chunk["content"]
        if chunk := files.get("wandb-summary.json"):
            run.summary = json.loads(chunk["content"][-1])
        if body.get("preempting"):
            run.state = "preempting"
        if body.get("complete"):
            unfinished = "preempted" if run.state == "preempting" else "failed"
            run.state = unfinished if body["exitcode"] else "finished"
        return {}

    def _upsert(self, given):
        run_id = given.get("name") or given["id"]
        if run_id in self.deleted:
            raise Refusal(409, f"run {run_id} was previously created and deleted; try a new run id")
        run = self.runs.setdefault(run_id, Run(given.get("entity") or "me", given.get("project")))
        run.fields |= {key: value for key, value in given.items() if value}
        if given.get("displayName"):
            run.state = "running"
        project = {"name": run.project, "entity": {"name": run.entity}}
        return {"id": run_id, "name": run_id, "displayName": run.fields["displayName"], "project": project}

    def _resumed(self, run):
        return {
            **{"historyLineCount": len(run.lines), "eventsLineCount": 0, "logLineCount": 0},
            **{"historyTail": json.dumps(run.lines[-1:]), "eventsTail": "[]", "wandbConfig": '{"t": {}}'},
            **{"summaryMetrics": json.dumps(run.summary), "config": run.fields["config"]},
        }

    def _described(self, run):
        edges = [{"node": {"name": name, "sizeBytes": len(content)}} for name, content in run.files.items()]
        return {
            **{"name": run.fields["name"], "state": run.state, "summaryMetrics": json.dumps(run.summary)},
            "historyKeys": {"lastStep": run.history[-1]["_step"]} if run.lines else None,
            **{"fileCount": len(edges), "files": {"edges": edges, "pageInfo": {"hasNextPage": False}}},
        }


class _Handler(Handler):
    def do_POST(self):
        server, body = self.server, self.body()
        body = gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
        status, answer = 200, {}
        try:
            if self.path == "/graphql":
                request = json.loads(body)
                answer = {"data": server.graphql(request["query"], request.get("variables") or {})}
            elif self.path.endswith("/file_stream"):
                answer = server.stream(self.path.split("/")[-2], json.loads(body))
            elif self.command == "PUT":
                server.admit("upload")
                run_id, _, name = unquote(self.path[1:]).partition("/")
                server.runs[run_id].files[name] = body
            else:
                server.strays.append(self.path)
                status = 404
        except Refusal as refusal:
            status, answer = refusal.args[0], {"errors": [{"message": refusal.args[1]}]}
        self.reply(status, json.dumps(answer).encode())

    do_PUT = do_GET = do_CONNECT = do_POST


wandb_server = WandbServer.running
