"""These are the rows of legacy-torch for torchvision, from comparing its 0.8 with 0.29."""

from .rows import Behaviour, Name, moved

_TRANSFORMS = "torchvision.transforms"
_BRANCH = "Drop the branch for torchvision 0.6: its test takes 0.10 and later for 0.1."

NAMES = [
    Name("torchvision.models.utils:", "torch.hub:"),
    Name(
        f"{_TRANSFORMS}.functional_tensor:",
        f"{_TRANSFORMS}._functional_tensor:",
        f"Use {_TRANSFORMS}.functional.",
    ),
    *moved(_TRANSFORMS, _TRANSFORMS, "Scale=Resize RandomSizedCrop=RandomResizedCrop"),
    *moved(f"{_TRANSFORMS}.transforms", _TRANSFORMS, "Scale=Resize"),
    *moved(
        f"{_TRANSFORMS}.functional",
        f"{_TRANSFORMS}.functional",
        "scale=resize _get_image_size=get_image_size",
    ),
    *moved("torchvision.models.resnet", "torch.hub", "load_state_dict_from_url"),
    Name("torchvision.ops:_new_empty_tensor", ".vision:new_empty_tensor", _BRANCH),
    Name("torchvision.ops.misc:_output_size", ".vision:output_size", _BRANCH),
    *(
        Name(
            f"torchvision.models.{family}:model_urls",
            f".vision:{family.upper()}_URLS",
            "Use torchvision.models.get_model_weights(name).IMAGENET1K_V1.url.",
        )
        for family in ("resnet", "vgg", "densenet")
    ),
]

BEHAVIOURS = [
    Behaviour(
        r"(make_grid|RandomRotation\.__init__|RandomAffine\.__init__)\(\) got an"
        r" unexpected keyword argument '(range|resample|fillcolor)'",
        "torchvision has renamed this keyword.",
        "Write value_range for range, interpolation for resample, and fill for fillcolor.",
        f"torchvision.utils:make_grid {_TRANSFORMS}:RandomRotation.__init__"
        f" {_TRANSFORMS}:RandomAffine.__init__",
        ".vision:with_new_keywords",
    ),
]
