"""Describes our msgspec types in the OpenAPI document, which FastAPI fills only from Pydantic's."""

from typing import Any

import msgspec
from fastapi import FastAPI

from indexer.model import Changes, Scan, Status
from indexer.service.messages import Draft, Found, Marking, Problem

_REFERENCE = "#/components/schemas/{name}"
_PROBLEMS = {
    401: "The token is missing, wrong or revoked.",
    403: "The token can only read.",
    404: "Not indexed, or not among the token's repositories.",
    413: "The body is over the limit.",
    422: "A parameter or the body is malformed.",
    503: "The store is not available.",
}


def described(
    reply: object = None, *, query: object = None, body: object = None, writes: bool = False
) -> dict[str, Any]:
    """The keywords that document a route. `body=bytes` stands for a file."""
    left_out = {403: not writes, 413: not body}
    responses = {
        status: {"description": meaning, "content": _content(Problem)}
        for status, meaning in _PROBLEMS.items()
        if not left_out.get(status)
    }
    status = 200 if reply else 204
    responses[status] = {"description": "Done."} | ({"content": _content(reply)} if reply else {})
    extra: dict[str, Any] = {"security": [{"token": []}]}
    if query:
        [schema] = msgspec.json.schema_components([query])[1].values()
        extra["parameters"] = [
            {"name": name, "in": "query", "description": field["description"], "schema": field}
            for name, field in schema["properties"].items()
        ]
    if body:
        extra["requestBody"] = {"required": True, "content": _content(body)}
    return {"status_code": status, "responses": responses, "openapi_extra": extra}


def add_components(app: FastAPI) -> None:
    """Completes the document that FastAPI keeps. Call it after the last route is added."""
    kinds = [Changes, Draft, Found, Marking, Problem, Scan, Status]
    app.openapi()["components"] = {
        "schemas": msgspec.json.schema_components(kinds, ref_template=_REFERENCE)[1],
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }


def _content(kind: object) -> dict[str, Any]:
    if kind is bytes:
        return {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    [schema], _ = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    return {"application/json": {"schema": schema}}
