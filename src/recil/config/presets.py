"""The paper's experiments, the profiles (named sets of defaults), and the built-in methods."""

from typing import Any

# --- The paper's experiments ---

# New classes per task, task 0 first (Chavan et al. 2023, supplement).
SEQUENCES = {
    "exp1": "10" + ",5" * 18,
    "exp3": "20,4,10,2,9,1,8,16,7,5,8,1,6,3",
    "exp4": "10,1,2,5,4,3,6,1,2,4,7,8,2,1,3,6,5,4,4,2,1,3,7,4,2,3",
}
EXP2_SEQUENCES = {
    "1": "10,10,10,10,10,4,7,2,14,5,3,9,6",
    # The supplement prints four 10s, but the authors' plot runs to 100 classes.
    "2": "7,4,2,5,3,9,6,14,10,10,10,10,10",
    "2-printed": "7,4,2,5,3,9,6,14,10,10,10,10",
}
EXP4_JOINT_UPDATE = "13"
# exp3 has the exemplar budget of 100 classes from its first task: 2,000 under `paper`.
EXP3_MEMORY_CLASSES = 100

# --- Profiles ---

# Each profile's changes to the defaults in settings.py, which are the paper's.
PROFILES: dict[str, dict[str, Any]] = {
    "paper": {
        "memory_per_class": 20,
        "keep_models": 2,  # DER's models grow to a gigabyte each
    },
    "practical": {
        "engine": "fast",
        "pretrained": True,
        "resnet18_weights": "tv_in1k",
        "lr": 0.01,
        "epoch_scale": 0.1,
        "augment": "none",
        "split": "session",
        "memory_per_class": 20,
        "baseline_seconds": 60,
    },
    "quick": {
        "engine": "fast",
        "backbone": "tiny",
        "image_size": 32,
        "batch_size": 32,
        "epoch_scale": 0.05,
        "memory_per_class": 10,
        "baseline_seconds": 10,
        "inference_seconds": 10,
    },
}

# --- The field's benchmarks ---

# Each one's protocol. Seed 1993, the default, shuffles the classes as iCaRL and PyCIL do.
_IMAGENET_PROTOCOL = {"class_order": "shuffled", "fit": "crop"}
BENCHMARKS: dict[str, dict[str, Any]] = {
    "cifar100": {"class_order": "shuffled"},
    "cub200": _IMAGENET_PROTOCOL,
    "imagenet-r": _IMAGENET_PROTOCOL,
    "imagenet100": _IMAGENET_PROTOCOL,
    "core50": {"context_map": {f"s{number}": [f"C_{number:02}_*"] for number in range(1, 12)}},
}
# How PyCIL trains on them. Under `paper`, these replace the values for InVar-100.
BENCHMARK_TRAINING: dict[str, Any] = {"augment": "crop", "batch_size": 128, "baseline_seconds": 60}
BENCHMARK_EXEMPLARS = 2000
OWN_TRAINING: dict[str, dict[str, Any]] = {
    "cifar100": {"augment": "cifar", "backbone": "resnet32", "image_size": 32},
    "core50": {"augment": "flip", "image_size": 128},
}
# Its usual tasks are its sessions, unless the run is given increments.
DOMAIN_BENCHMARK = "core50"

# The default profile of the built-in data sets. Any other data gets `practical`.
PROFILE_OF_DATA = {"demo": "quick", "invar100": "paper", **dict.fromkeys(BENCHMARKS, "paper")}

# --- `recil learn` ---

# Its defaults. docs/measurements.md has the trial behind the choice.
LEARN_DEFAULTS: dict[str, Any] = {
    "profile": "practical",
    "method": "layer-lda",
    "validation": "cross",
    "backbone": "timm:mobilenetv3_large_100.ra_in1k",
    "image_size": 192,
    "fit": "pad",
    "unknown": True,
    "inference_seconds": 10,
}
# In a sweep, this value of --method stands for those defaults.
LEARN = "learn"
# The recipe of every --effort. docs/measurements.md has the trial behind it.
FIXED_RECIPE = {
    "pooling": "both",
    "ignore_light": True,
    "ignore_frame": True,
    "ignore_angle": True,
    "disturbed_photos": 100,
}
# The second opinion of each --effort that has one.
SECOND_OPINIONS: dict[str, dict[str, Any]] = {
    "normal": {"network": "vit_small_patch14_dinov2.lvd142m", "size_px": 140, "percent": 30},
    "high": {"network": "vit_base_patch14_dinov2.lvd142m", "size_px": 168, "percent": 100},
}

# --- Built-in backbones and methods ---

BACKBONES_WITHOUT_WEIGHTS = ("tiny", "resnet32")
BUILT_IN_BACKBONES = ("resnet18", *BACKBONES_WITHOUT_WEIGHTS)

# Methods are given as MODULE:CLASS in recil.methods, so that settings can be checked without
# importing torch. Those that rely on pretrained weights get them by default.
FROZEN_BACKBONE_METHODS = {
    "simplecil": "simplecil:SimpleCil",
    "ranpac": "ranpac:RanPac",
    "layer-lda": "layer_lda:LayerLda",
    "fecam": "fecam:FeCam",
}
PRETRAINED_METHODS = {
    "slca": "slca:Slca",
    "l2p": "l2p:L2p",
    "ease": "ease:Ease",
    "inflora": "inflora:InfLora",
    **FROZEN_BACKBONE_METHODS,
}
BUILT_IN_METHODS = {
    "podnet": "podnet:PodNet",
    "der": "der:Der",
    "foster": "foster:Foster",
    "pod-aanet": "pod_aanet:PodAaNet",
    "joint": "joint:Joint",
    "finetune": "finetune:Finetune",
    "replay": "replay:Replay",
    "icarl": "icarl:ICaRL",
    "wa": "wa:WeightAligning",
    "lwf": "lwf:LwF",
    "ewc": "ewc:Ewc",
    "bic": "bic:BiC",
    "derpp": "derpp:DerPlusPlus",
    "memo": "memo:Memo",
    **PRETRAINED_METHODS,
}
# The method that the classifier computes in closed form, without torch.
CLOSED_FORM_METHOD = "layer-lda"
# Unless they tune their backbone, these learn the same model whatever the order of the classes.
ORDER_FREE_METHODS = ("simplecil", "layer-lda", "fecam")
# The extra views of each photo that a frozen method learns under `--augment rotate`.
DEFAULT_ROTATIONS = 7
