"""A pretrained timm network, from a folder of weight files or the Hugging Face hub."""

import difflib
import os
from pathlib import Path
from typing import Any, NoReturn

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors import SafetensorError

from fieldsight.errors import FieldsightError
from fieldsight.nets.catalogue import entry_for

WEIGHTS_FILE = "model.safetensors"


def pretrained(name: str, size: int) -> torch.nn.Module:
    """A name with no tag takes the catalogue's, or else timm's default."""
    known = timm.list_pretrained()
    name = entry_for(name).name
    if "." not in name and timm.is_model_pretrained(name):
        name = f"{name}.{timm.models.get_pretrained_cfg(name).tag or ''}".rstrip(".")  # type: ignore[union-attr]
    if name not in known:
        _refuse(name, known, "--backbone: timm has no pretrained network")
    config = timm.models.get_pretrained_cfg(name)
    file = _weights(name, config.hf_hub_id.rstrip("/") if config and config.hf_hub_id else "timm")
    sized: dict[str, Any] = {"img_size": size} if config and config.fixed_input_size else {}
    try:
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay={"file": str(file)}, **sized
        ).eval()
    except (RuntimeError, SafetensorError) as error:
        raise FieldsightError(
            f"{file} does not hold the weights of {name}. Delete it, and fetch it again."
        ) from error


def untrained(name: str, size: int | None) -> tuple[Any, int]:
    """A network with random weights, and its input size: by default the one that it was made for."""
    known = timm.list_models()
    if name.partition(".")[0] not in known or ("." in name and name not in timm.list_pretrained()):
        _refuse(name, known, "There is no ONNX file, model or timm network")
    config = timm.models.get_pretrained_cfg(name)
    size = size or (config.input_size[-1] if config else 224)
    sized: dict[str, Any] = {"img_size": size} if config and config.fixed_input_size else {}
    return timm.create_model(name, **sized).eval(), size


def _refuse(name: str, known: list[str], complaint: str) -> NoReturn:
    close = ", ".join(
        difflib.get_close_matches(name, sorted({full.split(".")[0] for full in known}), 5, cutoff=0.3)
    )
    raise FieldsightError(f'{complaint} "{name}". The nearest names are {close}.')


def _weights(name: str, repository: str) -> Path:
    folder = os.environ.get("FIELDSIGHT_WEIGHTS")
    if folder and (supplied := Path(folder, f"{name}.safetensors")).is_file():
        return supplied
    repository = repository if "/" in repository else f"{repository}/{name}"
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, local_files_only=True))
    except LocalEntryNotFoundError:
        pass
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        raise FieldsightError(
            f"The weights of {name} are not on this machine, and could not be downloaded. On a machine with "
            f"a network, fetch https://huggingface.co/{repository}/resolve/main/{WEIGHTS_FILE} and save it "
            f"as {name}.safetensors. Then set FIELDSIGHT_WEIGHTS to the folder that holds it."
        ) from error
