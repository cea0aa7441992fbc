"""One server on loopback that stands in for a web server, the Hugging Face Hub, S3 and Google's storage."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


def tag(content):
    return hashlib.sha1(content).hexdigest()


@dataclass
class State:
    files: dict = field(default_factory=dict)  # of the web server and of every bucket, by path
    repos: dict = field(default_factory=dict)  # {"owner/name": {revision: {path: content}}}
    lacks: set = field(default_factory=set)  # of HEAD, Range, If-Range, ETag, Last-Modified, Content-Length
    cuts: list = field(default_factory=list)  # how many bytes each of the next bodies has before it is cut
    after_body: list = field(default_factory=list)  # functions, one of which is called for each next body
    status: int | None = None  # the answer to everything
    requests: list = field(default_factory=list)  # (method, target, headers)
    sent: int = 0  # bytes of files

    def add_folder(self, prefix, folder):
        self.files |= {f"{prefix}/{name}": content for name, content in contents(folder).items()}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Host(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.state, self.url = State(), f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on bodies that they do not want."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.state = state = self.server.state
        state.requests.append((self.command, self.path, self.headers))
        path, query = unquote(urlsplit(self.path).path), dict(parse_qsl(urlsplit(self.path).query))
        if state.status or self.command in state.lacks:
            return self.reply(state.status or 405, b"<html>Sorry</html>")
        for pattern, answer in {
            r"/web/(.*)": self.web,
            r"/moved/(.*)": lambda _, rest: self.redirect(f"/web/{rest}?Signature=hidden-by-redirect"),
            r"/hub/api/datasets/([^/]+/?[^/]*)(?:/(revision|tree)/([^/]+)/?(.*))?": self.hub_api,
            r"/hub/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.*)": self.hub_file,
            r"/s3/([^/]+)/?(.*)": self.s3,
            r"/gs(/download)?/storage/v1/b/([^/]+)/o/?(.*)": self.google,
        }.items():
            if match := re.fullmatch(pattern, path):
                return answer(query, *match.groups())
        self.reply(404)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if name not in self.state.lacks:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def json(self, value):
        self.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def redirect(self, target):
        self.reply(302, headers={"Location": target})

    def file(self, content):
        if content is None:
            return self.reply(404)
        state, status, cut = self.state, 200, None
        kind = "text/html" if content.startswith(b"<") else "application/octet-stream"
        headers = {"ETag": f'"{tag(content)}"', "Last-Modified": DATE, "Content-Type": kind}
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        is_same = "If-Range" in state.lacks or self.headers.get("If-Range", DATE) in headers.values()
        if span and is_same and "Range" not in state.lacks:
            start, end = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
            status, content = 206, content[start:end]
        if self.command == "GET":
            cut = state.cuts.pop(0) if state.cuts else None
            state.sent += len(content[:cut])
            if state.after_body:
                state.after_body.pop(0)()
        self.reply(status, content, headers, cut)

    def web(self, _, path):
        folder = path.rstrip("/") + "/"
        below = [name[len(folder) :] for name in self.state.files if name.startswith(folder)]
        if not below:
            return self.file(self.state.files.get(path))
        if path != folder:
            return self.redirect(f"/web/{folder}")
        links = {"../", "?C=N", *(re.match("[^/]*/?", quote(name))[0] for name in below)}
        page = "<html>" + "".join(f'<a href="{link}">x</a>' for link in links)
        self.reply(200, page.encode(), {"Content-Type": "text/html"})

    def commit(self, repo, revision):
        for name, files in self.state.repos.get(repo, {}).items():
            sha = tag(repr(sorted(files.items())).encode())
            if revision in (name, sha):
                return sha, files
        return None, {}

    def hub_api(self, _, repo, what, revision, inner):
        sha, files = self.commit(repo, revision or "main")
        if not sha:
            code = "RevisionNotFound" if repo in self.state.repos else "RepoNotFound"
            return self.reply(404, headers={"X-Error-Code": code})
        if what != "tree":
            return self.json({"id": repo, "sha": sha})
        entries = [
            {"type": "file", "path": name, "size": len(content), "oid": tag(content)}
            for name, content in files.items()
            if not inner or name.startswith(f"{inner}/")
        ]
        self.json(entries) if entries else self.reply(404, headers={"X-Error-Code": "EntryNotFound"})

    def hub_file(self, _, repo, revision, path):
        """Like the real one, it sends clients to another host for the bytes."""
        content = self.commit(repo, revision)[1][path]
        self.state.files[tag(content)] = content
        self.redirect(f"http://localhost:{self.server.server_port}/web/{tag(content)}?Signature=of-the-cdn")

    def objects(self, bucket, query):
        """The keys with their contents, and the common prefixes."""
        prefix = query.get("prefix", "")
        found = {
            name.partition("/")[2]: content
            for name, content in sorted(self.state.files.items())
            if name.startswith(f"{bucket}/{prefix}")
        }
        deeper = [key for key in found if query.get("delimiter") and "/" in key[len(prefix) :]]
        prefixes = {key[: key.index("/", len(prefix)) + 1] for key in deeper}
        return {key: found[key] for key in found if key not in deeper}, sorted(prefixes)

    def s3(self, query, bucket, key):
        if key:
            return self.file(self.state.files.get(f"{bucket}/{key}"))
        found, prefixes = self.objects(bucket, query)
        entries = [
            f'<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><ETag>"{tag(data)}"</ETag></Contents>'
            for key, data in found.items()
        ] + [f"<CommonPrefixes><Prefix>{escape(prefix)}</Prefix></CommonPrefixes>" for prefix in prefixes]
        self.reply(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())

    def google(self, query, download, bucket, key):
        def item(key, content):
            return {"name": key, "size": str(len(content)), "generation": str(int(tag(content)[:8], 16))}

        if not key:
            found, prefixes = self.objects(bucket, query)
            items = [item(*each) for each in found.items()]
            return self.json({"kind": "storage#objects", "items": items, "prefixes": prefixes})
        content = self.state.files.get(f"{bucket}/{key}")
        self.file(content) if download or content is None else self.json(item(key, content))
