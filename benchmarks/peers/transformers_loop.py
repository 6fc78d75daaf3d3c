"""DINOv2-small over a folder, as one would write it with transformers alone: on all cores, and saving nothing."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

SIDE, BATCH = 154, 32
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.inference_mode()
def embeddings(paths: list[Path]) -> torch.Tensor:
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    network = AutoModel.from_pretrained("facebook/dinov2-small", dtype=dtype)
    parts = []
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in paths[start : start + BATCH]]
        pixels = (torch.tensor(np.stack(images)) / 255 - MEAN) / DEVIATION
        states = network(pixels.permute(0, 3, 1, 2).to(dtype)).last_hidden_state
        parts.append(torch.cat([states[:, 0], states[:, 1:].mean(1)], 1))
    return torch.cat(parts)


if __name__ == "__main__":
    print(json.dumps(list(embeddings(sorted(Path(sys.argv[1]).iterdir())).shape)))
