"""The parts of the station's OpenAPI specification that FastAPI cannot infer from the routes."""

import json
import re
from typing import Any

from recil.station import settings as limits
from recil.station.guard import ASKING_PATHS, OPEN_PATHS

DESCRIPTION = (
    f"A request may have {limits.MAX_REQUEST_MB} MB (or gets 413) and {limits.MAX_VIEWS} views "
    f"of {limits.MAX_MEGAPIXELS} megapixels (422), and must arrive within "
    f"{limits.REQUEST_TIMEOUT_S} s (408). Beyond {limits.MAX_QUEUED_REQUESTS} requests or "
    f"{limits.MAX_QUEUED_MB} MB at once, the answer is 503. If the station has tokens, send "
    "one as `Authorization: Bearer TOKEN`."
)

# Request bodies, for the routes that read theirs from the raw request.
_BINARY = {"type": "string", "format": "binary"}
_VIEWS = {"type": "array", "items": _BINARY, "minItems": 1, "maxItems": limits.MAX_VIEWS}
_FORM = {"type": "object", "properties": {"photo": _VIEWS}, "required": ["photo"]}
_PHOTO_CONTENT = {"application/octet-stream": {"schema": _BINARY}}
_FORM_CONTENT = {"multipart/form-data": {"schema": _FORM}}
PHOTO_REQUEST = {"requestBody": {"required": True, "content": _PHOTO_CONTENT}}
VIEWS_REQUEST = {"requestBody": {"required": True, "content": _PHOTO_CONTENT | _FORM_CONTENT}}

# Responses that are not JSON.
JPEG_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
CSV_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
TEXT_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {}}}}

# FastAPI names a schema after its class. Generated clients rely on these names instead.
_SCHEMA_NAMES = {
    "ErrorResponse": "Refusal",
    "JobStatus": "Job",
    "PhotoGroup": "Group",
    "Record": "Answer",
    "ScoredClass": "Guess",
}


def complete_specification(spec: dict[str, Any]) -> None:
    """Give FastAPI's specification the public schema names and each route's tokens, in place."""
    _rename_schemas(spec)
    _add_security(spec)


def _rename_schemas(spec: dict[str, Any]) -> None:
    text = json.dumps(spec)
    for class_name, public_name in _SCHEMA_NAMES.items():
        text = re.sub(rf"\b{class_name}\b", public_name, text)
    spec.update(json.loads(text))

    components = spec["components"]
    components["schemas"] = dict(sorted(components["schemas"].items()))


def _add_security(spec: dict[str, Any]) -> None:
    scheme = {"type": "http", "scheme": "bearer", "description": "needed if the station has any"}
    spec["components"]["securitySchemes"] = {"ask": scheme, "teach": scheme}
    for path, operations in spec["paths"].items():
        for operation in operations.values():
            operation["security"] = _accepted_tokens(path)


def _accepted_tokens(path: str) -> list[dict[str, list[str]]]:
    """Return the alternatives. The empty one is for a station that has no tokens."""
    if OPEN_PATHS.fullmatch(path):
        return []
    if ASKING_PATHS.fullmatch(path):
        return [{"ask": []}, {"teach": []}, {}]
    return [{"teach": []}, {}]
