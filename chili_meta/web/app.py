"""The page's addresses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Body, Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image

from chili_meta.data.photos import UnreadablePhoto
from chili_meta.errors import UserError
from chili_meta.model.saved import model_bytes
from chili_meta.output.tables import csv_bytes
from chili_meta.web import views
from chili_meta.web.album import Upload
from chili_meta.web.guard import Guard
from chili_meta.web.labeling import LabelingService
from chili_meta.web.store import Record

MAX_UPLOADS = 200  # In one request.
RECENT = 30

api = APIRouter(prefix="/api")


class Sent(NamedTuple):
    photos: list[Upload]
    fields: dict[str, str]


async def sent_photos(request: Request) -> AsyncIterator[Sent]:
    async with request.form(max_files=MAX_UPLOADS, max_fields=10) as form:
        photos = [
            Upload(each.filename or "", each.file) for each in form.getlist("photos") if not isinstance(each, str)
        ]
        if not photos:
            raise UserError("Send one or more files as the multipart field `photos`.")
        yield Sent(photos, {name: value for name, value in form.items() if isinstance(value, str)})


def get_service(request: Request) -> LabelingService:
    service = request.app.state.service
    service.synchronize_files()
    return service


Photos = Annotated[Sent, Depends(sent_photos)]
Page = Annotated[LabelingService, Depends(get_service)]
Client = Annotated[str, Header(alias="X-Client", max_length=64)]  # Tells people apart, so that each has her own undo.
Text = Annotated[str, Body(embed=True)]


@api.get("/state")
def state(service: Page, client: Client = "") -> dict[str, Any]:
    return views.state(service, client)


@api.post("/diagnose")
def diagnose(service: Page, sent: Photos) -> list[dict[str, Any]]:
    model, album, answers = views.ready_model(service), service.album, []
    taken = service.add_photos(sent.photos, "diagnose", sent.fields.get("plant", ""), sent.fields.get("plot", ""))
    for upload, record in zip(sent.photos, taken, strict=True):
        if isinstance(record, str):
            answers.append(views.described(model, model.answer(None, record), upload.name, None))
        else:
            answers.append(views.described(model, views.answer_for(model, album, record), upload.name, record))
    return answers


@api.get("/answers")
def recent_answers(service: Page) -> list[dict[str, Any]]:
    records = [each for each in service.album if each.purpose == "diagnose"][-RECENT:] if service.model else []
    return [answer(service, each.id) for each in records]


@api.get("/photos/{photo}")
def answer(service: Page, photo: str) -> dict[str, Any]:
    model, record = views.ready_model(service), service.album[photo]
    return views.described(model, views.answer_for(model, service.album, record), record.uploaded_as, record)


@api.get("/photos/{photo}/plant")
def plant(service: Page, photo: str) -> dict[str, Any]:
    return views.plant_verdict(views.ready_model(service), service.album, service.album[photo])


@api.get("/photos/{photo}/picture")
def picture(service: Page, photo: str) -> Response:
    support = service.support
    held = support.table.index[support.table.digest == photo]
    has_file = photo in service.album and service.album.file(service.album[photo]).is_file()
    with service.album.working:
        if not has_file and len(held):
            image = Image.fromarray(support.thumbnails[held[0]].numpy())
        else:
            image = views.picture(service.album.file(service.album[photo]))
    return Response(views.jpeg(image), headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg")


@api.get("/photos/{photo}/evidence")
def evidence(service: Page, photo: str, label: str) -> Response:
    with service.album.working:
        image = views.evidence_picture(views.ready_model(service), service.album.file(service.album[photo]), label)
    return Response(views.jpeg(image), media_type="image/jpeg")


@api.post("/photos")
def add_photos(service: Page, sent: Photos, client: Client = "") -> dict[str, Any]:
    """To a class if there is a `label`, and else to the pile."""
    label = sent.fields.get("label") and service.add_class(sent.fields["label"])
    taken = service.add_photos(sent.photos, "teach" if label else "pile", sent.fields.get("plant", ""))
    if label:
        problems = service.label_photos([each.id for each in taken if isinstance(each, Record)], label, client)
        taken = [problems.get(each.id, each) if isinstance(each, Record) else each for each in taken]
    kept = [each.id for each in taken if isinstance(each, Record)]
    refused = [
        {"name": each.name, "reason": why} for each, why in zip(sent.photos, taken, strict=True) if isinstance(why, str)
    ]
    return {"kept": kept, "refused": refused}


@api.post("/classes")
def name_class(service: Page, name: Text) -> dict[str, str]:
    return {"name": service.add_class(name)}


@api.post("/photos/{photo}/label", status_code=204)
def label_photo(service: Page, photo: str, label: Text, client: Client = "") -> None:
    if problems := service.label_photos([photo], label, client):
        raise UserError(f"The model cannot learn from {service.album[photo].uploaded_as}: {problems[photo]}.")


@api.post("/photos/{photo}/skip", status_code=204)
def skip_photo(service: Page, photo: str, client: Client = "") -> None:
    service.skip_photo(photo, client)


@api.post("/undo")
def undo(service: Page, client: Client = "") -> list[dict[str, str]]:
    return [{"id": each.id, "name": each.uploaded_as, "purpose": each.purpose} for each in service.undo(client)]


@api.post("/suggestions")
def suggestions(service: Page, client: Client = "") -> list[dict[str, str]]:
    return [{"id": each.id, "name": each.uploaded_as} for each in service.suggest_photos(client)]


@api.get("/survey")
def survey(service: Page) -> Response:
    table = views.survey_table(views.ready_model(service), service.album)
    return Response(table.to_json(orient="records"), media_type="application/json")


@api.get("/survey.csv")
def survey_file(service: Page) -> Response:
    table = views.survey_table(views.ready_model(service), service.album)
    return download(csv_bytes(table, "utf-8-sig"), "survey.csv", "text/csv")


@api.get("/model")
def model_file(service: Page) -> Response:
    return download(model_bytes(views.ready_model(service)), "model.safetensors", "application/octet-stream")


def download(content: bytes, name: str, kind: str) -> Response:
    return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=kind)


def refusal(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 400)


def create_app(service: LabelingService, token: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.save_model()  # After SIGTERM, uvicorn ends the process as soon as this returns.

    # FastAPI's own documentation pages would load their scripts from the internet.
    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None, openapi_url=None)
    app.state.service = service
    app.middleware("http")(Guard(token))
    app.add_exception_handler(UserError, refusal)
    app.add_exception_handler(UnreadablePhoto, refusal)
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app
