"""A Hub on the loopback interface, for the unpatched clients. Its routes and replies follow huggingface_hub 1.33."""

import base64
import hashlib
import json
import re
import shutil
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import yaml
from huggingface_hub import hf_hub_download

WRITE_TOKEN, READ_TOKEN = "hf_" + "w" * 34, "hf_" + "r" * 34
PART_BYTES = 4 * 2**20  # a larger file goes up in parts

API = r"/api/(?P<kind>model|dataset)s/(?P<name>[^/]+/[^/]+)"
FILES = r"/(?:(?P<kind>dataset)s/)?(?P<name>[^/]+/[^/]+?)"
ROUTES = [
    ("POST", "create", "/api/repos/create"),
    ("POST", "validate", "/api/validate-yaml"),
    ("GET", "auth", API + "/auth-check/write"),
    ("GET", "refs", API + "/refs"),
    ("GET", "tree", API + r"/tree/(?P<revision>[^/]+)(?:/(?P<folder>.*))?"),
    ("POST", "paths", API + r"/paths-info/(?P<revision>[^/]+)"),
    ("POST", "preupload", API + "/preupload/main"),
    ("POST", "commit", API + "/commit/main"),
    ("POST", "tag", API + r"/tag/(?P<revision>[^/]+)"),
    ("GET", "info", API + r"(?:/revision/(?P<revision>[^/]+))?"),
    ("POST", "batch", FILES + r"\.git/info/lfs/objects/batch"),
    ("PUT", "part", r"/storage/(?P<oid>\w+)(?:/(?P<number>\d+))?"),
    ("POST", "complete", r"/storage/(?P<oid>\w+)"),
    ("GET", "resolve", FILES + r"/resolve/(?P<revision>[^/]+)/(?P<path>.+)"),
]
WRITING = ("create", "auth", "preupload", "commit", "tag", "batch")


class Refusal(Exception):
    def __init__(self, status, code=None, **body):
        self.status, self.code, self.body = status, code, body or {"error": code or "refused"}


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # hash -> {path: blob}, oldest first
    tags: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    def add(self, files):
        self.commits[hashlib.sha1(repr((id(self), len(self.commits), files)).encode()).hexdigest()] = files

    def find(self, revision):
        commit = self.head if revision in (None, "main") else self.tags.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return commit


@dataclass
class Fault:
    """`effect` is a status, a Refusal, "drop" (before it is acted on), "lose reply" (after that), or a function."""

    route: str
    effect: object
    skip: int = 0
    times: float = 1


class Hub(ThreadingHTTPServer):
    def __init__(self, storage):
        super().__init__(("127.0.0.1", 0), Handler)
        self.storage, self.url, self.lock = storage, f"http://127.0.0.1:{self.server_port}", threading.RLock()
        self.repos, self.faults, self.requests = {}, [], []
        storage.mkdir(exist_ok=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # a client that was killed

    def store(self, content):
        oid = hashlib.sha256(content).hexdigest()
        (self.storage / oid).write_bytes(content)
        return oid

    def add_repo(self, kind, name, files=(), private=True):
        repo = self.repos[kind, name] = Repo(private)
        repo.add({path: self.store(content) for path, content in {".gitattributes": b"", **dict(files)}.items()})
        return repo

    def mirror(self, *names):
        """Serve the files of real models that are in this machine's cache."""
        for name in names:
            # A mirror of the Hub may give one model's files under several commits.
            snapshots = Path(hf_hub_download(name, "config.json")).parents[1]
            paths = [path for path in sorted(snapshots.rglob("*")) if path.is_file()]
            files = {"/".join(path.relative_to(snapshots).parts[1:]): path.resolve() for path in paths}
            for blob in files.values():
                (self.storage / blob.name).unlink(missing_ok=True)
                (self.storage / blob.name).symlink_to(blob)
            self.add_repo("model", name, private=False).add({path: blob.name for path, blob in files.items()})

    def repo(self, name):
        return next(repo for (_, found), repo in self.repos.items() if found == name)

    def files(self, name, revision=None):
        repo = self.repo(name)
        return {path: self.storage / oid for path, oid in repo.commits[repo.find(revision)].items()}

    def fault_for(self, route):
        with self.lock:
            self.requests.append(route)
            for fault in self.faults:
                if fault.route in (route, "*") and fault.times > 0:
                    fault.skip -= 1
                    if fault.skip < 0:
                        fault.times -= 1
                        return fault.effect
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.hub, self.body = self.server, self.read_body()
        path, method = urlsplit(self.path).path, "GET" if self.command == "HEAD" else self.command
        matches = ((name, re.fullmatch(pattern, path)) for verb, name, pattern in ROUTES if verb == method)
        route, match = next(((name, match) for name, match in matches if match), (None, None))
        effect = self.hub.fault_for(route)
        if callable(effect):
            effect = effect()
        if effect == "drop":
            self.close_connection = True
            return
        try:
            if isinstance(effect, Refusal):
                raise effect
            if isinstance(effect, int):
                return self.send(effect, b"<html>Try later</html>", {"Retry-After": "0"})
            if route is None:
                raise Refusal(404)
            with self.hub.lock:
                reply = self.act(route, {key: value and unquote(value) for key, value in match.groupdict().items()})
        except Refusal as refusal:
            headers = {"X-Error-Code": refusal.code} if refusal.code else {}
            reply = refusal.status, refusal.body, headers
        if effect == "lose reply":
            self.close_connection = True
        else:
            self.send(*(reply if isinstance(reply, tuple) else (200, reply, {})))

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def send(self, status, content, headers):
        if isinstance(content, dict | list):
            content, headers = json.dumps(content).encode(), {"Content-Type": "application/json", **headers}
        self.send_response(status)
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        for name, value in {"Content-Length": size, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(content, bytes):
            self.wfile.write(content)
        else:
            with content.open("rb") as file:
                shutil.copyfileobj(file, self.wfile, 2**20)

    def act(self, route, parts):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if "name" in parts:
            self.name = parts.pop("name")
            self.repo = self.hub.repos.get((parts.pop("kind") or "model", self.name))
            if self.repo is None or (self.repo.private and token not in (WRITE_TOKEN, READ_TOKEN)):
                raise Refusal(404 if token else 401, "RepoNotFound")
        if route in WRITING and token != WRITE_TOKEN:
            raise Refusal(403 if token == READ_TOKEN else 401, error="You don't have the rights to write here")
        return getattr(self, route)(**parts)

    def entry(self, path, oid):
        size = (self.hub.storage / oid).stat().st_size
        return {"type": "file", "path": path, "size": size, "oid": oid[:40]}

    def create(self):
        request = json.loads(self.body)
        key = request.get("type") or "model", f"{request['organization']}/{request['name']}"
        url = f"{self.hub.url}/{'datasets/' * (key[0] == 'dataset')}{key[1]}"
        if key in self.hub.repos:
            raise Refusal(409, url=url)
        self.hub.add_repo(*key, private=request.get("visibility") == "private")
        return {"url": url}

    def validate(self):
        metadata = yaml.safe_load(json.loads(self.body)["content"].split("\n---\n")[0])
        if metadata.get("license") == "no-such-licence":
            raise Refusal(400, errors=[{"message": '"license" must be one of [apache-2.0, mit]'}])
        return {"errors": [], "warnings": []}

    def auth(self):
        return {}

    def info(self, revision):
        commit = self.repo.find(revision)
        files = [self.entry(*item) for item in self.repo.commits[commit].items()]
        siblings = [{"rfilename": file["path"], "size": file["size"]} for file in files]
        return {"id": self.name, "sha": commit, "private": self.repo.private, "siblings": siblings, "tags": []}

    def refs(self):
        def listed(prefix, targets):
            return [{"name": name, "ref": f"refs/{prefix}/{name}", "targetCommit": to} for name, to in targets.items()]

        return {
            "branches": listed("heads", {"main": self.repo.head}),
            "converts": [],
            "tags": listed("tags", self.repo.tags),
        }

    def tree(self, revision, folder):
        files = self.repo.commits[self.repo.find(revision)].items()
        if found := [self.entry(*item) for item in files if not folder or item[0].startswith(f"{folder}/")]:
            return found
        raise Refusal(404, "EntryNotFound")

    def paths(self, revision):
        wanted = parse_qs(self.body.decode()).get("paths", [])
        return [self.entry(*item) for item in self.repo.commits[self.repo.find(revision)].items() if item[0] in wanted]

    def resolve(self, revision, path):
        commit = self.repo.find(revision)
        if path not in self.repo.commits[commit]:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        oid = self.repo.commits[commit][path]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{oid}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return 206, (self.hub.storage / oid).read_bytes()[int(span[1]) : int(span[2] or 2**62) + 1], headers
        return 200, self.hub.storage / oid, headers

    def preupload(self):
        def mode(path):
            return "lfs" if path.endswith((".safetensors", ".parquet")) else "regular"

        paths = [file["path"] for file in json.loads(self.body)["files"]]
        return {"files": [{"path": path, "uploadMode": mode(path), "shouldIgnore": False} for path in paths]}

    def batch(self):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if not (self.hub.storage / item["oid"]).exists():
                href, count = f"{self.hub.url}/storage/{item['oid']}", -(-item["size"] // PART_BYTES)
                parts = {"chunk_size": str(PART_BYTES), **{str(n): f"{href}/{n}" for n in range(1, count + 1)}}
                item["actions"] = {"upload": {"href": href, "header": parts if count > 1 else {}}}
        return {"transfer": "basic", "objects": objects}

    def part(self, oid, number):
        if number is not None:
            (self.hub.storage / f"{oid}.{number}").write_bytes(self.body)
        elif self.hub.store(self.body) != oid:
            raise Refusal(400)
        return 200, {}, {"ETag": f'"{number}"'}

    def complete(self, oid):
        digest, whole = hashlib.sha256(), self.hub.storage / f"{oid}.whole"
        with whole.open("wb") as file:
            for part in json.loads(self.body)["parts"]:
                path = self.hub.storage / f"{oid}.{part['partNumber']}"
                digest.update(content := path.read_bytes())
                file.write(content)
                path.unlink()
        if digest.hexdigest() != oid:
            raise Refusal(400)
        whole.rename(self.hub.storage / oid)
        return {}

    def commit(self):
        files = dict(self.repo.commits[self.repo.head])
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", self.repo.head) != self.repo.head:
                raise Refusal(412, error="A commit has happened since. Please refresh and try again.")
            if key == "file":
                files[value["path"]] = self.hub.store(base64.b64decode(value["content"]))
            elif key == "lfsFile":
                if not (self.hub.storage / value["oid"]).exists():
                    raise Refusal(400, error="An LFS pointer points to a file that does not exist.")
                files[value["path"]] = value["oid"]
            elif key == "deletedFile" and files.pop(value["path"], None) is None:
                raise Refusal(404, "EntryNotFound")
        self.repo.add(files)
        return {"commitOid": self.repo.head, "commitUrl": f"{self.hub.url}/{self.name}/commit/{self.repo.head}"}

    def tag(self, revision):
        tag = json.loads(self.body)["tag"]
        if tag in self.repo.tags:
            raise Refusal(409, error="Tag reference exists already")
        self.repo.tags[tag] = self.repo.find(revision)
        return {}
