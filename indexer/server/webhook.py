"""Takes GitHub's deliveries. A delivery only tells the sync worker which pull request to look at."""

import hmac
from urllib.parse import parse_qs

import msgspec
from litestar import post
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException

from indexer.model import Number, repo_name
from indexer.server.api import problems
from indexer.server.guards import HttpRequest, Services

MAX_DELIVERY = 25 * 2**20  # GitHub's own cap


class _Repository(msgspec.Struct):
    full_name: str


class _PullRequest(msgspec.Struct):
    number: Number


class _Delivery(msgspec.Struct):
    repository: _Repository
    pull_request: _PullRequest


@post(
    "/webhooks/github",
    status_code=202,
    request_max_body_size=MAX_DELIVERY,
    responses=problems(401, 403, 413, 422),
)
async def github_webhook(request: HttpRequest, state: Services) -> dict[str, str]:
    """Take GitHub's `pull_request` events, signed in X-Hub-Signature-256. It needs no token."""
    if not (secret := state.webhook_secret):
        raise PermissionDeniedException("Deliveries are refused until the server has PRDUP_WEBHOOK_SECRET.")
    body = await request.body()
    expected = f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
    if not hmac.compare_digest(request.headers.get("x-hub-signature-256", "").encode(), expected.encode()):
        raise NotAuthorizedException("The signature does not match the server's secret.")
    # Our own comments cause `issue_comment` events, and those end here.
    if request.headers.get("x-github-event") != "pull_request":
        return {"status": "ignored"}
    if body.startswith(b"payload="):  # GitHub's other content type, which is its default
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    delivery = msgspec.json.decode(body, type=_Delivery)
    state.worker.enqueue(repo_name(delivery.repository.full_name), delivery.pull_request.number)
    return {"status": "accepted"}
