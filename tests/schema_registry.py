"""A stand-in for Confluent's Schema Registry, with the calls of its documented API that annals and its serializer make.

schema_registry.py [CERTIFICATE KEY USER:PASSWORD] prints its URL, and serves until stdin ends. With the arguments, it
speaks TLS, and asks for that certificate from its clients too, and for that login.
"""

import base64
import json
import re
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

SCHEMAS = []
SUBJECTS = {}
LEVELS = {}
LOCK = threading.Lock()
PROMOTIONS = {"int": ["long", "float", "double"], "long": ["float", "double"], "float": ["double"], "string": ["bytes"]}


def base_types(definition):
    if isinstance(definition, list):
        return {name for branch in definition for name in base_types(branch)}
    return base_types(definition["type"]) if isinstance(definition, dict) else {definition}


def can_read(new, old):
    """BACKWARD, the registry's default, for a record's own fields."""
    new, old = (json.loads(entry["schema"]) for entry in (new, old))
    written = {field["name"]: base_types(field["type"]) for field in old["fields"]}
    return all(
        all(base_types(field["type"]) & {name, *PROMOTIONS.get(name, [])} for name in written[field["name"]])
        if field["name"] in written
        else "default" in field
        for field in new["fields"]
    )


def register(subject, entry):
    versions = SUBJECTS.setdefault(subject, [])
    if entry not in versions:
        if versions and LEVELS.get(subject) != "NONE" and not can_read(entry, versions[-1]):
            return 409, {"error_code": 409, "message": "Schema being registered is incompatible with an earlier schema"}
        versions.append(entry)
    if entry not in SCHEMAS:
        SCHEMAS.append(entry)
    return 200, {"id": SCHEMAS.index(entry) + 1}


def answer(request, body):
    if found := re.fullmatch(r"GET /schemas/ids/(\d+)", request):
        is_known = 0 < int(found[1]) <= len(SCHEMAS)
        return (
            (200, SCHEMAS[int(found[1]) - 1])
            if is_known
            else (404, {"error_code": 40403, "message": "Schema not found"})
        )
    if found := re.fullmatch(r"GET /subjects/([^/]+)/versions/(\d+)", request):
        return 200, SUBJECTS[unquote(found[1])][int(found[2]) - 1]
    if found := re.fullmatch(r"POST /subjects/([^/]+)/versions", request):
        return register(unquote(found[1]), {name: value for name, value in json.loads(body).items() if value})
    if found := re.fullmatch(r"PUT /config/([^/]+)", request):
        LEVELS[unquote(found[1])] = json.loads(body)["compatibility"]
        return 200, json.loads(body)
    return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if sys.argv[1:] and self.headers["authorization"] != f"Basic {base64.b64encode(sys.argv[3].encode()).decode()}":
            status, said = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            with LOCK:
                status, said = answer(f"{self.command} {urlsplit(self.path).path}", body)
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(json.dumps(said))))
        self.end_headers()
        self.wfile.write(json.dumps(said).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if sys.argv[1:]:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=sys.argv[1])
    context.load_cert_chain(*sys.argv[1:3])
    context.verify_mode = ssl.CERT_REQUIRED
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(f"{'https://localhost' if sys.argv[1:] else 'http://127.0.0.1'}:{server.server_port}", flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
