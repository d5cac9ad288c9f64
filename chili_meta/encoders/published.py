"""Published weights, from the Hugging Face cache or else from the hub."""

import os
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from chili_meta.errors import UserError, some

WEIGHTS = "model.safetensors"
PROXY_VARIABLES = ("all_proxy", "https_proxy")


def cached_weights(repository: str) -> str | None:
    """Found without the network, so that no proxy setting or outage can stand in the way."""
    path = try_to_load_from_cache(repository, WEIGHTS)
    return path if isinstance(path, str) else None


def no_weights(name: str, error: Exception, cached: str | None) -> UserError:
    origin = error.__cause__ or error  # The hub client wraps a failed connection in advice of its own.
    cause = " ".join([f"{type(origin).__name__}:", *str(origin).strip().splitlines()[:1]])
    if cached:
        return UserError(f"The pretrained weights cannot be read ({cause}). Delete {Path(cached).resolve()}.")
    proxies = [variable for variable in os.environ if variable.lower() in PROXY_VARIABLES and os.environ[variable]]
    return UserError(
        f"Could not get the pretrained weights timm/{name} from huggingface.co ({cause}). "
        + f"The download goes through the proxy in {some(proxies)}. " * bool(proxies)
        + "Put that right, or copy the Hugging Face cache from a machine that has them."
    )
