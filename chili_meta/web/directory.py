"""Opens a field directory, and keeps the labels of one crop from being mixed with the model of another."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from chili_meta.data.names import name_key
from chili_meta.encoders.precision import choose_device
from chili_meta.errors import UserError, some
from chili_meta.field.start import built_in_basis
from chili_meta.model.model import Model
from chili_meta.model.saved import load_model, supersedes
from chili_meta.output.files import DIRECTORY_LOCK, remove_partial_files
from chili_meta.output.folder import digest_of
from chili_meta.output.kinds import A_MODEL
from chili_meta.output.overwrite import replace_file, require_replaceable
from chili_meta.runs.layers import MODEL_FILE
from chili_meta.web.format_1 import STATE_FILE, migrate_format_1
from chili_meta.web.labeling import LabelingService
from chili_meta.web.manifest_rows import MANIFEST, OWN_COLUMNS
from chili_meta.web.model_file import are_related
from chili_meta.web.store import STORE_FILE, FieldStore

logger = logging.getLogger(__name__)

START_FILE = "start.safetensors"


class UnrelatedModelError(UserError):
    """The directory holds the photos of another model than the one that the user named."""


@contextmanager
def open_directory(directory: Path, model_path: Path | None, device: str = "auto") -> Iterator[LabelingService]:
    """Lock the directory and yield its service. `model_path` replaces the start model that the directory keeps."""
    require_field_directory(directory)
    require_replaceable(directory / MODEL_FILE, A_MODEL)
    start_path = directory / START_FILE
    start = load_model(start_path) if start_path.exists() else None
    if model_path and model_path.resolve() in [(directory / name).resolve() for name in (START_FILE, MODEL_FILE)]:
        model_path = None  # The directory's own model follows from its start model and its store.
    provided = load_model(model_path) if model_path else None

    with lock_directory(directory), closing(FieldStore(directory)) as store:
        migrate_format_1(store, start.classes if start else [])
        remove_partial_files(directory / "photos")
        if model_path and provided and not (start and digest_of(model_path) == digest_of(start_path)):
            replace_start_model(store, start, provided, model_path)
            start = provided
        basis = start.basis if start else built_in_basis()
        (start or basis.encoder).to(choose_device(device))
        with closing(LabelingService(store, start, basis)) as service:
            yield service


def require_field_directory(directory: Path) -> None:
    """Raise a `UserError` unless the directory is empty or was written by `serve`."""
    if (directory / STORE_FILE).exists() or (directory / STATE_FILE).exists() or not any(directory.glob("[!.]*")):
        return
    manifest = directory / MANIFEST
    if not (manifest.is_file() and ",".join(OWN_COLUMNS).encode() in manifest.read_bytes()):
        raise UserError(f"{directory} holds other files, and is not a folder of `serve`. Choose a new one as --out.")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / DIRECTORY_LOCK).acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another `serve` is using {directory}. Stop it, or choose another folder as --out.") from error
    with lock:
        yield


def replace_start_model(store: FieldStore, start: Model | None, provided: Model, provided_path: Path) -> None:
    """Make `provided` the start model. Raise an `UnrelatedModelError` if the directory belongs to another model."""
    page_labels = {record.id: record.label for record in store.records.values() if record.label}
    if store.records and not is_successor(provided, start, page_labels):
        classes = sorted({*(start.classes if start else []), *page_labels.values()})
        raise UnrelatedModelError(
            f"{store.directory} holds the photos of another model, with the classes {some(classes)}. {provided_path} "
            "has few or none of that model's labelled photos, so it may be for another crop. Choose a new directory "
            "for it with --out (with make, OUT=), or leave out MODEL to continue with the directory's own."
        )
    # The next model may lack labels of the model file, so that file is no longer replaced without a backup.
    store.set_setting("own_model_digests", [])
    content, path = provided_path.read_bytes(), store.directory / START_FILE
    if backup := replace_file(path, content, A_MODEL, lambda old: not supersedes(provided, old)):
        logger.warning(f"{provided_path} lacks labels or the encoder of {path}, so that is kept as {backup.name}.")
    provided_labels = provided.support.labels_by_digest
    if overridden := [photo for photo, label in page_labels.items() if provided_labels.get(photo, label) != label]:
        names = some(store.records[photo].uploaded_as for photo in overridden)
        logger.warning(
            f"{provided_path} and the page label these photos differently, and the page's label is used: {names}."
        )


def is_successor(provided: Model, start: Model | None, page_labels: dict[str, str]) -> bool:
    """Return whether `provided` continues the directory's model, or the directory has no model to mix it with."""
    if start is None and not page_labels:
        return True
    if start and not len(start.support):  # A model of format 1 holds no photos to compare.
        return {name_key(name) for name in start.classes} <= {name_key(name) for name in provided.classes}
    provided_labels = provided.support.labels_by_digest
    start_labels = start.support.labels_by_digest if start else {}
    return are_related(start_labels, provided_labels) or are_related(page_labels, provided_labels)
