"""A Keras model's config, which every save format holds as JSON."""

import json
from typing import Any

from torchgat.limits import MAX_TEXT_BYTES, check_limit, check_nesting
from torchgat.tfio.files import Malformed


def parse_keras_config(text: str | bytes) -> dict[str, Any]:
    """The model's `class_name` and `config`."""
    check_limit(len(text), MAX_TEXT_BYTES, "bytes of the model's config")
    try:
        model = json.loads(text)
    except (ValueError, RecursionError):
        raise Malformed("the model's config is not JSON, or is nested too deeply") from None
    check_nesting(model, "the model's config")
    if not isinstance(model, dict) or not isinstance(model.get("class_name"), str):
        raise Malformed("the model's config names no class")
    return {"class_name": model["class_name"], "config": model.get("config", {})}
