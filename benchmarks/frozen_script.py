"""The short PyTorch script to beat: a frozen backbone in bfloat16, and a logistic regression.

frozen_script.py FOLDER dinov2_small|mobilenetv3_large
"""

import sys

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torchvision import datasets, transforms

folder, name = sys.argv[1:]
if name == "dinov2_small":
    from transformers import AutoModel

    backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
else:
    import timm

    backbone = timm.create_model("mobilenetv3_large_100.ra_in1k", True, num_classes=0).eval()
    backbone = backbone.to(memory_format=torch.channels_last)
normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalise])


def features(split: str) -> tuple[np.ndarray, list[str]]:
    pictures = datasets.ImageFolder(f"{folder}/{split}", prepare)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        outputs = (backbone(x) for x, _ in torch.utils.data.DataLoader(pictures, 16))
        vectors = torch.cat([getattr(y, "pooler_output", y).float().clone() for y in outputs])
    return vectors.numpy(), [pictures.classes[label] for label in pictures.targets]


print(LogisticRegression(max_iter=1000).fit(*features("train")).score(*features("test")))
