"""What kind of file a user has named, so that one of the wrong kind is called what it is."""

import mimetypes
from pathlib import Path

from chili_meta.errors import UserError

A_MODEL, A_CHECKPOINT = "an enrolled model", "a checkpoint"
AN_EXPORT, POOLING_WEIGHTS = "an ONNX export from chili-meta", "the weights of a pooling"
EXPORT_SIGNATURE = b"Upright by EXIF, RGB, resized to"  # From `preprocessing` in the metadata of every export.
BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".xlsx"], "a table"),
    **dict.fromkeys([".heic", ".heif"], "a photo"),
    **dict.fromkeys([".yaml", ".yml"], "a configuration"),
    ".json": "a JSON file",
    ".onnx": "an ONNX file",
    ".zip": "a zip archive",
}
ADVICE = {
    (A_CHECKPOINT, A_MODEL): "To make a model from it, give: chili-meta enroll {} SUPPORT --out MODEL",
    (A_MODEL, A_CHECKPOINT): "Name the model.ckpt of a run.",
}


def kind_of(path: Path) -> str | None:
    """From its first bytes, or else its name. None for a file that shows no sign, as a damaged one of ours may not."""
    with path.open("rb") as file:
        start = file.read(1024)
    if start[8:10] == b'{"':
        ours = start[8:].startswith(b'{"__metadata__"') and (b'"chili_meta"' in start or b'"blake3"' in start)
        if ours:
            return A_MODEL
        return POOLING_WEIGHTS if b'"log_scales"' in start else "a safetensors file of other weights"
    if path.suffix.lower() == ".onnx" and EXPORT_SIGNATURE in path.read_bytes():
        return AN_EXPORT
    if start.startswith(b"PK") and b"/data.pkl" in start:
        return A_CHECKPOINT
    if (mimetypes.guess_type(path.name)[0] or "").startswith("image/"):
        return "a photo"
    if path.suffix.lower() in (".safetensors", ".ckpt"):
        return None
    return BY_SUFFIX.get(path.suffix.lower(), "some other file")


def require_kind(path: Path, wanted: str) -> None:
    if (found := kind_of(path)) and found != wanted:
        raise UserError(f"{path} is {found}, not {wanted}. {ADVICE.get((found, wanted), '').format(path)}".strip())
