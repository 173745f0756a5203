"""The official client, made to serve OpenSearch too, to wait out a busy cluster and to raise StoreError."""

import ssl
from typing import Any

import msgspec
from elastic_transport import (
    ApiResponse,
    HttpHeaders,
    SerializationError,
    TransportError,
    Urllib3HttpNode,
)
from elasticsearch import ApiError, Elasticsearch, JsonSerializer
from tenacity import RetryCallState, Retrying, wait_exponential
from urllib3 import Timeout

from indexer.errors import StoreError
from indexer.stores.elastic.failures import refusal, unreachable
from indexer.stores.elastic.settings import Settings

CONNECT_SECONDS = 3
FIRST_REPLY_SECONDS = 10
REPLY_SECONDS = 60
# How long to keep trying after each status: load takes a while to pass, and a failover a moment.
PATIENCE = {429: 60.0, 502: 3.0, 503: 3.0, 504: 3.0}


def connect(settings: Settings) -> Elasticsearch:
    tls: dict[str, Any] = {}
    if settings.ca_file and settings.nodes[0].startswith("https"):
        try:
            ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise StoreError(f"Cannot use the CA file {settings.ca_file}: {error}") from error
        tls["ca_certs"] = settings.ca_file
    return _Client(
        list(settings.nodes),
        basic_auth=settings.basic_auth,
        api_key=settings.api_key,
        node_class=_PortableNode,
        serializer=_FastJson(),
        connections_per_node=32,
        request_timeout=REPLY_SECONDS,
        max_retries=max(len(settings.nodes) - 1, 1),
        retry_on_timeout=len(settings.nodes) > 1,
        retry_on_status=(),
        **tls,
    )


def impatient(client: Elasticsearch) -> Elasticsearch:
    """For a first, light request, so that a server that hangs is noticed soon."""
    return client.options(request_timeout=FIRST_REPLY_SECONDS)


class _PortableNode(Urllib3HttpNode):
    """OpenSearch rejects Elastic's media types and lacks its product header. Plain JSON suits both."""

    def perform_request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: HttpHeaders | None = None,
        request_timeout: Any = REPLY_SECONDS,
    ) -> Any:
        plain = HttpHeaders(headers)
        for name in ("accept", "content-type"):
            if name in plain:
                plain[name] = plain[name].replace("vnd.elasticsearch+", "").partition(";")[0]
        timeout: Any = Timeout(connect=CONNECT_SECONDS, read=request_timeout)
        reply = super().perform_request(method, target, body, plain, timeout)
        reply.meta.headers["x-elastic-product"] = "Elasticsearch"
        if reply.meta.status >= 400 and reply.meta.mimetype != "application/json":
            reply.meta.headers["content-type"] = "text/plain"  # a proxy's page: only its status matters
            return reply._replace(body=b"")
        return reply


class _FastJson(JsonSerializer):
    """Also writes bytes as base64, which is what binary fields take."""

    def json_dumps(self, data: Any) -> bytes:
        return msgspec.json.encode(data)

    def json_loads(self, data: bytes) -> Any:
        return msgspec.json.decode(data)


class _Client(Elasticsearch):
    def perform_request(self, method: str, path: str, **request: Any) -> ApiResponse[Any]:
        try:
            reply: ApiResponse[Any] = _patiently(super().perform_request, method, path, **request)
            if not isinstance(reply.body, dict):
                raise SerializationError("not JSON")
            return reply
        except ApiError as error:
            details = error.body.get("error") if isinstance(error.body, dict) else None
            raise refusal(self._where(), error.status_code, details) from None
        except TransportError as error:
            raise unreachable(self._where(), error) from None

    def _where(self) -> str:
        return ",".join(sorted(node.base_url for node in self.transport.node_pool.all()))


def _out_of_patience(state: RetryCallState) -> bool:
    error = state.outcome.exception() if state.outcome else None
    seconds = PATIENCE.get(error.status_code, 0) if isinstance(error, ApiError) else 0
    return (state.seconds_since_start or 0) >= seconds


_patiently = Retrying(stop=_out_of_patience, wait=wait_exponential(multiplier=0.1, max=5), reraise=True)
