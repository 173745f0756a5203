"""Takes GitHub's deliveries. A delivery only tells the follower which pull request to look at."""

import hmac
from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request
from msgspec import Struct

from indexer.model import Number, repo_name
from indexer.service.incoming import parse_json, read_body

MAX_DELIVERY = 25 * 2**20  # GitHub's own cap

router = APIRouter()


class _Repository(Struct):
    full_name: str


class _PullRequest(Struct):
    number: Number


class _Delivery(Struct):
    repository: _Repository
    pull_request: _PullRequest


@router.post(
    "/webhooks/github",
    status_code=202,
    responses={
        401: {"description": "The signature is missing or wrong."},
        403: {"description": "The server has no secret."},
        413: {"description": "The body is over the limit."},
        422: {"description": "The body is not a pull-request event."},
    },
)
async def github_webhook(request: Request) -> dict[str, str]:
    """For GitHub's `pull_request` events, signed in X-Hub-Signature-256. It needs no token."""
    if not (secret := request.app.state.webhook_secret):
        raise HTTPException(403, "Deliveries are refused until the server has PRDUP_WEBHOOK_SECRET.")
    body = await read_body(request, MAX_DELIVERY)
    expected = f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
    if not hmac.compare_digest(request.headers.get("x-hub-signature-256", "").encode(), expected.encode()):
        raise HTTPException(401, "The signature does not match the server's secret.")
    # Our own comments cause `issue_comment` events, and those end here.
    if request.headers.get("x-github-event") != "pull_request":
        return {"status": "ignored"}
    if body.startswith(b"payload="):  # GitHub's other content type, which is its default
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    delivery = parse_json(body, _Delivery)
    request.app.state.notice(repo_name(delivery.repository.full_name), delivery.pull_request.number)
    return {"status": "accepted"}
