"""The routes, put together behind the gate."""

import sqlite3
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import resources
from importlib.metadata import version
from typing import Annotated

import anyio.to_thread
from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.types import ASGIApp

from fieldsight.drift.results import Monitoring
from fieldsight.errors import FieldsightError, UnreadableImageError
from fieldsight.project.history import History, LoggedDecision
from fieldsight.project.reviews import NoSuchCaseError
from fieldsight.report.monitoring import monitor_page
from fieldsight.report.pages import templates
from fieldsight.server.access import OPEN_PATH
from fieldsight.server.deciding import deciding_routes
from fieldsight.server.gate import Gate, refusal
from fieldsight.server.limits import RefusalError
from fieldsight.server.reviewing import LARGEST_NUMBER, Desk, reviewing_routes
from fieldsight.server.service import Service
from fieldsight.workflows.monitor import monitor_log

PAGE_THREADS = 4  # pages decode whole pictures, so their number bounds memory


def build_app(service: Service, ready: Callable[[], None]) -> ASGIApp:
    desk = Desk(service)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = PAGE_THREADS
        service.engine.start()
        service.in_service.start()
        ready()
        yield
        desk.stop()
        service.in_service.stop()
        service.engine.stop()
        service.engine.log.close()

    app = FastAPI(
        title="fieldsight",
        version=version("fieldsight"),
        lifespan=lifespan,
        # FastAPI's own documentation pages load scripts from the internet.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RefusalError: _refused, FieldsightError: _refused},
    )
    for router in (deciding_routes(service), _watching_routes(service), reviewing_routes(service, desk)):
        app.include_router(router)

    @app.get("/", include_in_schema=False)
    async def review_page() -> HTMLResponse:
        return HTMLResponse(templates().get_template("review.html").render(title="Review"))

    @app.get("/review.js", include_in_schema=False)
    async def review_script() -> Response:
        script = resources.files("fieldsight.server").joinpath("review.js").read_bytes()
        return Response(script, media_type="text/javascript")

    @app.get("/docs", include_in_schema=False)
    def api_page() -> HTMLResponse:
        return HTMLResponse(templates().get_template("api.html").render(title="API", api=app.openapi()))

    return Gate(app, service.access, service.limits, service.metrics, service.engine.is_full)


def _watching_routes(service: Service) -> APIRouter:
    router, one_at_a_time = APIRouter(), threading.Lock()

    def monitoring() -> Monitoring:
        folder = service.in_service.model.folder
        assert folder is not None
        with one_at_a_time:
            return monitor_log(service.project, folder)

    @router.get(OPEN_PATH, responses={503: {"description": "Decisions cannot be logged."}})
    async def health(request: Request) -> JSONResponse:
        """The status is ok, degraded or failing. This needs no token, but gives the notices only with one."""
        engine, notices = service.engine, service.notices()
        state = {
            "status": "failing" if engine.log_problem else "degraded" if notices else "ok",
            "model": service.in_service.model.id,
            "logging": not engine.log_problem,
            "keeping_pictures": not engine.log.picture_problem,
            "queued": engine.pending,
            "notices": notices if service.access.admits(dict(request.scope["headers"])) else [],
        }
        return JSONResponse(state, 503 if engine.log_problem else 200)

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/decisions")
    def decisions(
        after: Annotated[int, Query(ge=0, le=LARGEST_NUMBER, description="Start after this number.")] = 0,
        limit: Annotated[int, Query(ge=1, le=1000, description="At most this many.")] = 100,
    ) -> list[LoggedDecision]:
        """The log in order, with the reviewers' label where there is one."""
        return History(service.project).decisions(after, limit)

    @router.get("/monitor", include_in_schema=False)
    def monitor_as_page() -> HTMLResponse:
        return HTMLResponse(monitor_page(monitoring(), served=True, notices=service.notices()))

    @router.get("/monitor.json")
    def monitor() -> Response:
        """What fieldsight monitor --json prints, for the model in service."""
        return Response(to_json(monitoring(), inf_nan_mode="null"), media_type="application/json")

    return router


async def _refused(_: Request, error: Exception) -> Response:
    if isinstance(error, RefusalError):
        return refusal(error)
    if isinstance(error, UnreadableImageError):
        return refusal(RefusalError(404, f"The kept picture cannot be read: {error}."))
    is_ours = isinstance(error.__cause__, sqlite3.Error | OSError)
    return refusal(
        RefusalError(404 if isinstance(error, NoSuchCaseError) else 503 if is_ours else 400, str(error))
    )
