"""Puts the routes together."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from indexer.index import Index
from indexer.service import api, pages, signin, webhook
from indexer.service.gate import Gate
from indexer.service.incoming import index_of
from indexer.service.problems import EXPECTED, answer_problem
from indexer.service.rendering import FOLDER, page
from indexer.service.scans import Scans
from indexer.service.schema import add_components
from indexer.service.tokens import Tokens
from indexer.stores.embedded import EmbeddedStore

router = APIRouter()


@router.get("/healthz", responses={503: {"description": "The store is not available."}})
def health(request: Request) -> dict[str, str]:
    """Whether the store answers. It needs no token."""
    index_of(request).store.notes("", "health")
    return {"status": "ok"}


@router.get("/docs", include_in_schema=False)
def docs(request: Request) -> Response:
    # Our own page, because Swagger UI loads its scripts from another host.
    return page(request, "docs.html", spec=request.app.openapi())


def create_app(index: Index, webhook_secret: bytes, notice: Callable[[str, int], None]) -> FastAPI:
    """`notice` hears of each pull request that a signed delivery names, and must not block."""
    app = FastAPI(
        title="prdup",
        version=version("prdup"),
        description="Find duplicate pull requests.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(EXPECTED, answer_problem),
    )
    app.state.index, app.state.tokens, app.state.scans = index, Tokens(index.store), Scans(index)
    app.state.webhook_secret, app.state.notice = webhook_secret, notice
    app.add_middleware(Gate, tokens=app.state.tokens, local=isinstance(index.store, EmbeddedStore))
    for routes in (api.router, pages.router, signin.router, webhook.router, router):
        app.include_router(routes)
    app.mount("/static", StaticFiles(directory=FOLDER / "static"))
    add_components(app)
    return app
