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


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("model")
    parser.add_argument("size_px", type=int)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--until", type=float, default=100, help="stop at this accuracy")
    parser.add_argument("--bf16", action="store_true", help="also use bf16 and channels-last")
    parser.add_argument("--by-class", action="store_true", help="take the mean over the classes")
    parser.add_argument("--downloads", type=Path)
    return parser.parse_args()


def read_splits(photos, size_px):
    """Return the training set, which is augmented, and the validation set."""
    to_input = [
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    crop = transforms.RandomResizedCrop(size_px, scale=(0.36, 1))
    flip = transforms.RandomHorizontalFlip()
    resize = transforms.Resize((size_px, size_px))
    train = ImageFolder(photos / "train", transforms.Compose([crop, flip, *to_input]))
    val = ImageFolder(photos / "val", transforms.Compose([resize, *to_input]))
    return train, val


@torch.inference_mode()
def accuracy_of(logits_of, val, by_class):
    hits = [logits_of(images).argmax(1) == labels for images, labels in DataLoader(val, 64)]
    targets = torch.tensor(val.targets)
    weights = 1 / targets.bincount()[targets] if by_class else torch.ones(len(val))
    return 100 * float(weights[torch.cat(hits)].sum() / weights.sum())


def main(arguments):
    torch.manual_seed(1)
    train, val = read_splits(arguments.photos, arguments.size_px)
    batches = DataLoader(train, batch_size=32, shuffle=True)
    layout = torch.channels_last if arguments.bf16 else torch.contiguous_format
    model = timm.create_model(
        arguments.model,
        pretrained=True,
        num_classes=len(train.classes),
        cache_dir=arguments.downloads,
    ).to(memory_format=layout)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, max_lr=1e-3, total_steps=arguments.epochs * len(batches)
    )

    def logits_of(images):
        with torch.autocast("cpu", torch.bfloat16, enabled=arguments.bf16):
            return model(images.contiguous(memory_format=layout)).float()

    started_s = psutil.Process().create_time()
    for epoch in range(1, arguments.epochs + 1):
        model.train()
        for images, labels in batches:
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(logits_of(images), labels, label_smoothing=0.1)
            loss.backward()
            optimiser.step()
            schedule.step()

        validation_started_s = time.time()
        model.eval()
        accuracy = accuracy_of(logits_of, val, arguments.by_class)
        print(epoch, f"{time.time() - started_s:.1f} {accuracy:.1f}", flush=True)
        started_s += time.time() - validation_started_s
        if accuracy >= arguments.until:
            break


if __name__ == "__main__":
    main(parse_arguments())
