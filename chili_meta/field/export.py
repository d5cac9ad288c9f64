"""`chili-meta export`."""

import contextlib
import copy
import io
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from chili_meta.errors import UserError, require_extra
from chili_meta.field.options import field_parser
from chili_meta.model.diagnoser import MIN_CONFIDENCE
from chili_meta.model.model import Model
from chili_meta.model.saved import describe, load_model
from chili_meta.output.kinds import AN_EXPORT
from chili_meta.output.overwrite import replace_file, require_replaceable
from chili_meta.runs.layers import model_in

TOLERANCE = 1e-3
INPUT, OUTPUTS = "photos", ["probabilities", "unfamiliarity"]


def export(args: list[str]) -> None:
    parser = field_parser("export", "Write an enrolled model as ONNX.", device=False)
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model file, a meta run's folder, or OUT")
    parser.add_argument("--out", metavar="FILE.onnx", type=Path, required=True, help="the file to write")
    options = parser.parse_args(args)
    difference = export_onnx(load_model(model_in(options.model)), options.out)
    print(f"Wrote {options.out}. ONNX Runtime and PyTorch differ by at most {difference:.1e}.")


def export_onnx(model: Model, path: str | Path) -> float:
    """Write the model if ONNX Runtime agrees with PyTorch, and return their largest difference."""
    if (path := Path(path).expanduser()).suffix.lower() != ".onnx":
        raise UserError(f"{path} must end in .onnx.")
    require_replaceable(path, AN_EXPORT)
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    import onnxruntime

    model = copy.deepcopy(model).cpu()
    content = serialised(model)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = [
        (np.abs(found - expected.numpy()) / expected.numpy().clip(1)).max()
        for photos in (probes(1, model.image_size), probes(5, model.image_size))
        for found, expected in zip(session.run(OUTPUTS, {INPUT: photos.numpy()}), model(photos), strict=True)
    ]
    if not (difference := float(np.max(differences))) <= TOLERANCE:
        raise UserError(f"ONNX Runtime and PyTorch differ by {difference:.1e}, over {TOLERANCE}. Nothing is written.")
    replace_file(path, content, AN_EXPORT)
    return difference


def serialised(model: Model) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            names = {"input_names": [INPUT], "output_names": OUTPUTS, "dynamic_shapes": [{0: "batch"}]}
            program = torch.onnx.export(model, (probes(2, model.image_size),), **names)  # type: ignore[arg-type]
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"PyTorch cannot export {model.encoder.spec.backbone}: {error.__cause__}") from error
    assert program is not None
    limits = {"distance_limit": 1, "no_leaf_limit": 2, "source": model.calibration.source}
    facts = describe(model) | {"min_confidence": MIN_CONFIDENCE, "calibration": limits}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    return program.model_proto.SerializeToString()


def probes(count: int, size: int) -> Tensor:
    """Smooth colour fields (count, 3, size, size), which exercise a network more like photos than noise does."""
    coarse = torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(count))
    return F.interpolate(coarse, size, mode="bilinear")
