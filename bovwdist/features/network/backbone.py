"""Running a network with transformers. Importing this takes seconds, so only a process that needs it does."""

import inspect
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bovwdist.errors import InputError
from bovwdist.features.network.weights import PREPROCESSING


class Backbone:
    """A vision transformer or a convolutional network, without its head."""

    def __init__(self, name: str, files: Mapping[str, bytes], precision: str, device: str) -> None:
        self._device = _available(device)
        self._dtype = torch.bfloat16 if _wants_bfloat16(precision, self._device) else torch.float32
        self._network = _load(name, files).to(self._device, self._dtype).eval()
        preprocessing = json.loads(files[PREPROCESSING])
        self._mean, self._deviation = (
            255 * torch.tensor(preprocessing.get(key, 0.5), device=self._device) for key in ("image_mean", "image_std")
        )
        has_fixed_input_size = "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if has_fixed_input_size else {}

    @torch.inference_mode()
    def run(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run the network on uint8 images of shape (n, side, side, 3).

        It returns class tokens as (n, width or 0), and patches as (n, rows, columns, width).
        """
        pixels = (torch.tensor(images, device=self._device) - self._mean) / self._deviation
        output = self._network(pixel_values=pixels.permute(0, 3, 1, 2).to(self._dtype), **self._options)
        states = output.last_hidden_state.float().cpu().numpy()
        if states.ndim == 4:  # a convolutional network's maps
            return np.zeros((len(images), 0), np.float32), np.ascontiguousarray(states.transpose(0, 2, 3, 1))
        side = int(np.sqrt(states.shape[1]))  # the few other tokens come first
        others, patches = np.split(states, [states.shape[1] - side**2], axis=1)
        return others[:, :1].reshape(len(images), -1).copy(), patches.reshape(len(images), side, side, -1).copy()


def _available(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"features.device is {name}, which this machine's PyTorch cannot use: {error}") from None


def _wants_bfloat16(precision: str, device: torch.device) -> bool:
    """Emulating it would be slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _load(name: str, files: Mapping[str, bytes]) -> Any:
    transformers.logging.set_verbosity_error()  # it reports the head that is left out
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        for file, data in files.items():
            Path(folder, file).write_bytes(data)
        try:
            network, report = transformers.AutoModel.from_pretrained(
                folder, trust_remote_code=False, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
        except Exception as error:  # of the config, the architecture or the weights' format
            raise InputError(f"cannot load the model {name}: {' '.join(str(error).split())}") from None
    # Those would be random.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"the weights of the model {name} lack {missing[0]}, which its config asks for")
    if network.main_input_name != "pixel_values":
        raise InputError(f"the model {name} is not one that takes only images")
    return network
