"""What an enrolment starts from: the built-in encoder, a checkpoint's, or an earlier model."""

from pathlib import Path

from chili_meta.data.source import DEMO
from chili_meta.encoders import build
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.errors import UserError
from chili_meta.heads.build import restore_head
from chili_meta.heads.linear import RidgeHead
from chili_meta.model.calibration import Calibration
from chili_meta.model.model import Basis, Model
from chili_meta.model.saved import load_model
from chili_meta.model.support import TrainingRecord
from chili_meta.output.kinds import A_CHECKPOINT, A_MODEL, kind_of
from chili_meta.runs.layers import CHECKPOINT_FILE, LAST_MODEL, model_in

# benchmarks/field.py measures the distances of leaves and of other things.
ON_OTHER_CROPS = Calibration(1.0, 0.5, "other crops, since there are too few photos to leave some out")
UNCALIBRATED = Calibration(1.0, 0.5, "nothing, since there are too few photos and the checkpoint holds no calibration")


def open_start(start: str | Path | Model | None) -> Basis | Model:
    if start is None:
        return built_in_basis()
    if isinstance(start, Model):
        return start
    path = Path(start).expanduser()
    if (path / LAST_MODEL).is_file():  # A folder of runs means its last run's encoder, or its last enrolled model.
        path = model_in(path)
        path = path.parent if path.with_name(CHECKPOINT_FILE).exists() else path
    if not path.exists():
        raise UserError(f"There is no model, checkpoint or run {path}.")
    if path.is_dir():
        if not (path / "config.yaml").exists() and not (path / CHECKPOINT_FILE).exists():
            raise UserError(f"{path} is a folder, but not that of a run. Name a model or a checkpoint to start from.")
        return checkpoint_basis(path)
    kind = kind_of(path) or (A_CHECKPOINT if path.suffix == ".ckpt" else A_MODEL)
    if kind not in (A_CHECKPOINT, A_MODEL):
        raise UserError(f"{path} is {kind}, not a model or a checkpoint to start from.")
    return checkpoint_basis(path) if kind == A_CHECKPOINT else load_model(path)


def built_in_basis() -> Basis:
    encoder = build.build_encoder(build.BUILT_IN).requires_grad_(False).eval()
    encoder.load_pretrained()
    return Basis(encoder, RidgeHead(encoder.width), ON_OTHER_CROPS, TrainingRecord.of(encoder))


def checkpoint_basis(path: Path) -> Basis:
    from chili_meta.runs import checkpoint  # Here, since it brings Lightning, which takes seconds.

    saved = checkpoint.read(path)
    weights, described = saved["state_dict"], saved["enrolled_head"]
    spec = EncoderSpec.of(saved["hyper_parameters"])
    encoder = build.restore_encoder(spec, build.weights_under("classifier.backbone.", weights))
    head = RidgeHead(encoder.width)
    if described["own_weights"]:
        head = restore_head(described, build.weights_under("classifier.head.", weights))  # type: ignore[assignment]
    fallback = Calibration(**saved["calibration"]) if saved.get("calibration") else UNCALIBRATED
    synthetic = saved.get("synthetic") or saved.get("config", {}).get("data", {}).get("root") == DEMO
    return Basis(encoder, head, fallback, TrainingRecord.of(encoder, saved.get("seen", {}).get("train")), synthetic)
