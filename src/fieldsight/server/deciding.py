"""`POST /predict`."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json
from starlette.datastructures import UploadFile

from fieldsight.predictions.decisions import REVIEW
from fieldsight.project.log import LONGEST_FIELD, MOST_FIELDS, checked_metadata
from fieldsight.report.thumbnails import data_url
from fieldsight.server.engine import Job
from fieldsight.server.gate import PREDICT_PATH
from fieldsight.server.limits import RefusalError
from fieldsight.server.service import Service

NOT_LOGGED, FAILED = "not_logged", "failed"
BINARY = {"type": "string", "format": "binary"}
# Declared here and read by hand, since the body is either the image or a form, and any field is metadata.
REQUEST = {
    "parameters": [
        {"name": name, "in": "query", "description": meaning, "schema": {"type": kind}}
        for name, kind, meaning in (
            ("camera", "string", "Drift is judged for each camera. Any other parameter is logged too."),
            ("name", "string", "Text to return as the row's path. By default the form's file name."),
            ("heatmap", "boolean", "Add heatmap, a JPEG as a data URL."),
        )
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": BINARY},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": BINARY}}},
        },
    },
}
ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The row that predict writes. The header X-Decision has its number in the log."},
    400: {"description": "The form or the metadata is wrong; detail says how."},
    408: {"description": "The upload was too slow."},
    413: {"description": "Too many bytes or pixels."},
    422: {"description": "The image is unreadable: the row, with action review, and detail."},
    503: {"description": "The queue is full, or the log cannot be written. Try again after Retry-After."},
}


def deciding_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post(PREDICT_PATH, openapi_extra=REQUEST, responses=ANSWERS)
    async def predict(request: Request) -> Response:
        """Decide on one image, sent as the body or as the one file of a form."""
        job = await _job(request)
        await service.engine.finish(job)
        return _answer(job)

    return router


async def _job(request: Request) -> Job:
    fields, name = dict(request.query_params), None
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=MOST_FIELDS) as form:
            files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            if not files:
                raise RefusalError(
                    400, "The form holds no file. Send the image as one, as with curl -F file=@a.jpg."
                )
            fields |= {key: value for key, value in form.items() if isinstance(value, str)}
            content, name = await files[0].read(), files[0].filename
    else:
        content = await request.body()
    wanted, name = fields.pop("heatmap", "false").lower(), fields.pop("name", name)
    if wanted not in ("true", "1", "", "false", "0"):
        raise RefusalError(400, "heatmap takes true or false.")
    name = name[-LONGEST_FIELD:].encode(errors="replace").decode() if name else None
    return Job(content, name, checked_metadata(fields), wanted in ("true", "1", ""))


def _answer(job: Job) -> Response:
    row = job.entry.row if job.entry else {}
    if job.number is None:
        row = {**row, "action": REVIEW, "reason": NOT_LOGGED if job.entry else FAILED, "detail": job.failure}
        return Response(to_json(row), 503 if job.entry else 500, {"Retry-After": "5"}, "application/json")
    status = 200
    if job.unreadable:
        status = 413 if job.unreadable.startswith("too large") else 422
        row = {**row, "detail": f"The image is unreadable ({job.unreadable})."}
    if job.heatmap:
        row = {**row, "heatmap": data_url(job.heatmap)}
    elif job.no_map:
        row = {**row, "heatmap": None, "detail": job.no_map}
    return Response(to_json(row), status, {"X-Decision": str(job.number)}, "application/json")
