"""The FastAPI application: the page's static files and its HTTP API.

Requests identify a recording by its index, never by a path.
"""

import json
import mimetypes
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np
from fastapi import APIRouter, Body, Depends, FastAPI, Query, Request, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

import mdetorch
from mdetorch.errors import UserError
from mdetorch.events import IRREGULAR, Event
from mdetorch.intervals import Interval
from mdetorch.review import responses
from mdetorch.review.clustering import cluster_embeddings
from mdetorch.review.decisions import UNDECIDED
from mdetorch.review.label_store import ConflictError
from mdetorch.review.playback import MIN_SPEED, render_playback_audio
from mdetorch.review.precision import estimate_class_precisions
from mdetorch.review.queue import QueueQuery, get_queue_page
from mdetorch.review.retraining import RetrainingManager
from mdetorch.review.search import SimilaritySearch
from mdetorch.review.session import Decision, Session
from mdetorch.review.spectrogram import SpectrogramRenderer

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

PAGE_DIRECTORY = Path(__file__).with_name("page")
MAX_SEARCHES = 4  # each tab that is searching needs one

Seconds = Annotated[float, Field(ge=0, lt=1e9)]


class EventBody(BaseModel):
    """An event or a region in a request."""

    onset: float = Field(allow_inf_nan=False)
    offset: float = Field(allow_inf_nan=False)
    label: str


class EditBody(BaseModel):
    """The arguments of `Session.edit_event`."""

    original: EventBody | None = None
    replacement: EventBody | None = None
    accept_detections: bool = False


class DecisionBody(BaseModel):
    """The fields of a `Decision`."""

    recording: int
    onset: Seconds
    offset: Seconds
    expected_label: str
    label: str = Field(max_length=200)


def _get_session(request: Request) -> Session:
    return request.app.state.session


def _get_retraining(request: Request) -> RetrainingManager:
    return request.app.state.retraining


def _validate_recording(request: Request, recording: int) -> int:
    _get_session(request).check_recording(recording)
    return recording


def _validate_interval(start: Seconds, stop: Seconds) -> Interval:
    if stop <= start:
        raise UserError(f"stop={stop:g} must be greater than start={start:g}.")
    return Interval(start, stop)


SessionDependency = Annotated[Session, Depends(_get_session)]
RetrainingDependency = Annotated[RetrainingManager, Depends(_get_retraining)]
RecordingIndex = Annotated[int, Depends(_validate_recording)]
TimeInterval = Annotated[Interval, Depends(_validate_interval)]

router = APIRouter(prefix="/api")


def create_app(session: Session, retraining: RetrainingManager) -> FastAPI:
    """Return the application. It has no access control of its own: wrap it in `AccessMiddleware`."""
    app = FastAPI(openapi_url=None)
    app.state.session = session
    app.state.retraining = retraining
    app.state.renderer = SpectrogramRenderer()
    app.state.searches = {}  # by recording and interval, least recently polled first
    app.include_router(router)
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may define another type
    app.mount("/", StaticFiles(directory=PAGE_DIRECTORY, html=True))

    @app.exception_handler(UserError)
    def handle_user_error(_: Request, error: UserError) -> Response:
        return _create_json_response({"message": str(error)}, 409 if isinstance(error, ConflictError) else 400)

    return app


@router.get("/state")
def get_state(session: SessionDependency, retraining: RetrainingDependency) -> Response:
    with session.lock:
        return _create_json_response(responses.serialize_state(session, retraining))


@router.get("/recordings")
def get_recordings(session: SessionDependency) -> Response:
    with session.lock:
        session.refresh_labels()
        return _create_json_response(responses.serialize_recordings(session))


@router.get("/queue")
def get_queue(session: SessionDependency, query: Annotated[QueueQuery, Query()]) -> Response:
    with session.lock:
        page = get_queue_page(session.detections.rows, query)
        detections = responses.serialize_detections(session.detections.rows[page.indices])
    for detection, index in zip(detections, page.indices.tolist(), strict=True):
        detection["index"] = index
    return _create_json_response({"detections": detections, "total_count": page.total_count})


@router.get("/precision")
def get_precision(session: SessionDependency, target: Annotated[float, Query(gt=0, le=1)]) -> Response:
    with session.lock:
        precisions = estimate_class_precisions(session.detections.rows, target)
    return _create_json_response([asdict(precision) for precision in precisions])


@router.get("/clusters")
def get_clusters(session: SessionDependency, granularity: Annotated[int, Query(ge=-4, le=4)] = 0) -> Response:
    """Return the undecided members of each cluster of `irregular` detections, largest cluster first.

    Decided detections are clustered too, so that labelling one cluster does not change the others.
    """
    with session.lock:
        rows = session.detections.rows
        rows = rows[rows["label"] == IRREGULAR]
    clusters = []
    for indices in cluster_embeddings(np.array(rows["embedding"].tolist()), granularity):
        undecided_indices = indices[rows["assigned_label"][indices] == UNDECIDED]
        if len(undecided_indices):
            clusters.append(responses.serialize_detections(rows[undecided_indices]))
    return _create_json_response(sorted(clusters, key=len, reverse=True))


@router.get("/recordings/{recording}/timeline")
def get_timeline(session: SessionDependency, recording: RecordingIndex, interval: TimeInterval) -> Response:
    with session.lock:
        session.refresh_labels([recording])
        return _create_json_response(responses.serialize_timeline(session, recording, *interval))


@router.get("/recordings/{recording}/undecided-count")
def count_undecided(session: SessionDependency, recording: RecordingIndex, interval: TimeInterval) -> int:
    with session.lock:
        return len(session.get_undecided_rows(recording, *interval))


@router.get("/recordings/{recording}/spectrogram")
def get_spectrogram(
    request: Request,
    recording: RecordingIndex,
    interval: TimeInterval,
    max_hz: Annotated[float, Query(ge=25)],
    width: Annotated[int, Query(ge=1, le=4096)],
) -> Response:
    source = _get_session(request).sources[recording]
    renderer: SpectrogramRenderer = request.app.state.renderer
    image = renderer.render_image(source, *interval, min(max_hz, source.sample_rate / 2), width)
    return Response(image.png, media_type="image/png", headers={"X-Complete": str(int(image.is_complete))})


@router.get("/recordings/{recording}/audio")
def get_audio(
    session: SessionDependency,
    recording: RecordingIndex,
    interval: TimeInterval,
    speed: Annotated[float | None, Query(ge=MIN_SPEED, le=10)] = None,
) -> Response:
    audio = render_playback_audio(session.sources[recording], *interval, speed)
    return Response(audio.wav, media_type="audio/wav", headers={"X-Speed": str(audio.speed)})


@router.get("/recordings/{recording}/similar")
def get_similar(request: Request, recording: RecordingIndex, interval: TimeInterval) -> Response:
    """Start a search on the first request, and return its hits so far on every request."""
    session = _get_session(request)
    searches: dict[tuple[int, Interval], SimilaritySearch] = request.app.state.searches
    key = (recording, interval)
    with session.lock:
        search = searches.pop(key, None) or SimilaritySearch(session.sources, recording, *interval)
        searches[key] = search
        if len(searches) > MAX_SEARCHES:
            searches.pop(next(iter(searches))).cancel()
        return _create_json_response(responses.serialize_search(session, search))


@router.post("/decisions")
def save_decisions(session: SessionDependency, bodies: list[DecisionBody]) -> Response:
    with session.lock:
        labels = {body.label for body in bodies} - {UNDECIDED}
        normalized_labels = {label: session.normalize_label(label) for label in labels} | {UNDECIDED: UNDECIDED}
        decisions = [
            Decision(body.recording, body.onset, body.offset, body.expected_label, normalized_labels[body.label])
            for body in bodies
        ]
        return _create_change_response(session.save_decisions(decisions), decisions[0].label if decisions else "")


@router.post("/recordings/{recording}/events")
def edit_event(session: SessionDependency, recording: RecordingIndex, body: EditBody) -> Response:
    with session.lock:
        original = Event(**body.original.model_dump()) if body.original else None
        replacement = None
        if body.replacement:
            label = session.normalize_label(body.replacement.label)
            replacement = Event(round(body.replacement.onset, 6), round(body.replacement.offset, 6), label)
        change_id = session.edit_event(recording, original, replacement, body.accept_detections)
        return _create_change_response(change_id, replacement.label if replacement else "")


@router.post("/undo")
def undo_change(session: SessionDependency, change_id: Annotated[str, Body(embed=True)]) -> Response:
    with session.lock:
        return _create_change_response(session.undo_change(change_id))


@router.post("/train")
def start_training(session: SessionDependency, retraining: RetrainingDependency) -> None:
    with session.lock:
        session.check_trainable(retraining.needs_background)
        retraining.start_training(baseline_model=session.model_name)


@router.post("/train/cancel")
def cancel_training(retraining: RetrainingDependency) -> None:
    retraining.cancel_training()


@router.post("/model")
def set_model(
    session: SessionDependency, retraining: RetrainingDependency, model: Annotated[str, Body(embed=True)]
) -> None:
    if model not in retraining.models:
        raise UserError(f"Cannot use {model}: it is neither the --model of this review nor a model that it trained.")
    monitor = cast("Monitor", mdetorch.load(model))
    with session.lock:
        session.start_detection(monitor, model)


def _create_json_response(content: Any, status_code: int = 200) -> Response:
    """Serialize as ASCII, whose escapes can represent a file name that is not valid Unicode."""
    return Response(json.dumps(content, allow_nan=False), status_code, media_type="application/json")


def _create_change_response(change_id: str, label: str = "") -> Response:
    return _create_json_response({"change_id": change_id, "label": label})
