"""The device to work on, and the precision that is fastest on it."""

import platform
import shutil

import torch
from torch import Tensor

from chili_meta.errors import UserError

OTHER_BUILD = (
    "Update its driver, or install a torch build for an earlier CUDA, such as cu126 for a P100 or V100, as "
    "pytorch.org/get-started shows."
)


def choose_accelerator(asked: str) -> str:
    """`auto` is a CUDA card if there is one that torch can use, and else the CPU."""
    if asked == "auto":
        return "cuda" if torch.cuda.is_available() and not card_problem() else "cpu"
    if asked in ("gpu", "cuda") and (
        problem := card_problem() or ("" if torch.cuda.is_available() else "No CUDA card.")
    ):
        raise UserError(f"The device {asked} cannot be used. {problem}")
    return "cuda" if asked == "gpu" else asked


def choose_device(asked: str = "auto") -> torch.device:
    """From a name such as auto, cpu, cuda:1 or mps."""
    kind, colon, index = asked.partition(":")
    try:
        return torch.empty(0, device=choose_accelerator(kind) + colon + index).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"The device {asked} cannot be used: {str(error).splitlines()[0]}") from error


def card_problem() -> str:
    """Why this machine's NVIDIA card cannot be used; "" if it can, or if there is none."""
    if not torch.cuda.is_available():
        has_driver = shutil.which("nvidia-smi") and not torch.version.hip
        return (
            f"There is an NVIDIA driver, but torch {torch.__version__} finds no card. {OTHER_BUILD}"
            if has_driver
            else ""
        )
    built_for = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability()
    if built_for and 10 * major + minor < min(built_for):
        return f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. {OTHER_BUILD}"
    return ""


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()


def describe_device(device: torch.device) -> str:
    problem = card_problem() if device.type == "cpu" else ""
    return f"Device: {device} ({device_name(device)}). {problem}".strip()


def has_native_bf16(accelerator: str) -> bool:
    """Emulated bf16 is slower than float32."""
    if accelerator == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = accelerator == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # No public call asks oneDNN.


def fastest_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, has_native_bf16(device.type))


def true_float32(device: torch.device) -> torch.autocast:
    """On CUDA, convolutions would otherwise round to TF32. That stays off for the rest of the process."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
    return torch.autocast(device.type, enabled=False)


def full_precision(tensor: Tensor) -> torch.autocast:
    """For steps that are cheap, and in which bf16 would round close scores to a tie."""
    return torch.autocast(tensor.device.type, enabled=False)
