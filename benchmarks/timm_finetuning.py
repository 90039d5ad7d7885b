"""Fine-tunes a timm model as a plain script would, and prints each epoch's time and accuracy.

    python benchmarks/timm_finetuning.py grocery81 resnet18.a1_in1k 128 --epochs 10

The time runs from the script's start, and leaves out the validation of earlier epochs.
"""

import argparse
import time
from pathlib import Path

import psutil
import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("model")
parser.add_argument("size_px", type=int)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--until", type=float, default=100, help="stop at this accuracy")
parser.add_argument("--bf16", action="store_true", help="also use bf16 and channels-last")
parser.add_argument("--by-class", action="store_true", help="take the mean over the classes")
parser.add_argument("--downloads", type=Path)
asked = parser.parse_args()

torch.manual_seed(1)
to_input = [
    transforms.ToTensor(),
    transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]
crop = transforms.RandomResizedCrop(asked.size_px, scale=(0.36, 1))
resize = transforms.Resize((asked.size_px, asked.size_px))
train = ImageFolder(
    asked.photos / "train", transforms.Compose([crop, transforms.RandomHorizontalFlip(), *to_input])
)
val = ImageFolder(asked.photos / "val", transforms.Compose([resize, *to_input]))
batches = DataLoader(train, batch_size=32, shuffle=True)
layout = torch.channels_last if asked.bf16 else torch.contiguous_format
model = timm.create_model(
    asked.model, pretrained=True, num_classes=len(train.classes), cache_dir=asked.downloads
).to(memory_format=layout)
optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, asked.epochs * len(batches))


def logits_of(images):
    with torch.autocast("cpu", torch.bfloat16, asked.bf16):
        return model(images.contiguous(memory_format=layout)).float()


started_s = psutil.Process().create_time()
for epoch in range(1, asked.epochs + 1):
    model.train()
    for images, labels in batches:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits_of(images), labels, label_smoothing=0.1).backward()
        optimiser.step()
        cycle.step()
    trained_s = time.time()
    with torch.inference_mode():
        model.eval()
        hits = [logits_of(images).argmax(1) == labels for images, labels in DataLoader(val, 64)]
    targets = torch.tensor(val.targets)
    weights = 1 / targets.bincount()[targets] if asked.by_class else torch.ones(len(val))
    accuracy = 100 * float(weights[torch.cat(hits)].sum() / weights.sum())
    print(epoch, f"{time.time() - started_s:.1f} {accuracy:.1f}", flush=True)
    started_s += time.time() - trained_s
    if accuracy >= asked.until:
        break
