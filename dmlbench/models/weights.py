"""From a backbone's name to the exact weights that it stands for."""

from contextlib import suppress

from safetensors import SafetensorError, safe_open

from dmlbench.config.settings import weights_kind
from dmlbench.errors import InputError
from dmlbench.files import file_digest, user_path
from dmlbench.models.backbone import CONVNET, BackboneSpec
from dmlbench.models.colours import COLOURS


def resolve_backbone(name: str, weights: str, channels: int, image_size: int) -> BackboneSpec:
    """`weights` is "pretrained", "random" or a safetensors file. The convnet has only random ones."""
    if name == CONVNET:
        if weights_kind(weights) == "file":
            raise InputError("The convnet is trained from scratch. Remove weights, or name a timm backbone.")
        return BackboneSpec(name, channels, image_size)
    if name == COLOURS:
        if weights != "pretrained":
            raise InputError("The colours backbone has no weights. Remove weights, or name a timm backbone.")
        return BackboneSpec(name, channels, image_size, weights="none")
    tagged, repository, filename = _look_up(name)
    if weights == "random":
        return BackboneSpec(tagged, channels, image_size)
    file = _download(tagged, repository, filename) if weights == "pretrained" else _local(tagged, weights)
    return BackboneSpec(tagged, channels, image_size, file_digest(file), file)


def _look_up(name: str) -> tuple[str, str | None, str]:
    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        choices = ", ".join(tags[:12] or ["resnet50.tv_in1k"])
        raise InputError(f"Unknown backbone {name!r}. Use {CONVNET}, {COLOURS} or a timm model, such as {choices}.")
    tagged = f"{config.architecture}.{config.tag}" if config.tag else name
    return tagged, config.hf_hub_id, config.hf_hub_filename or "model.safetensors"


def _download(name: str, repository: str | None, filename: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    advice = "Download them by hand as safetensors, and pass --set weights=FILE."
    if repository is None or not filename.endswith(".safetensors"):
        raise InputError(f"The Hugging Face hub has no safetensors weights for {name}. {advice}")
    # Asking the hub again would need a network, and could swap the weights between two commands.
    if isinstance(cached := try_to_load_from_cache(repository, filename), str):
        with suppress(SafetensorError), safe_open(cached, "numpy"):
            return cached
    try:
        return hf_hub_download(repository, filename, force_download=isinstance(cached, str))
    except Exception as fault:  # The hub passes on its HTTP client's exceptions, which share no other base.
        reason = str(fault).strip().partition("\n")[0]
        raise InputError(f"Cannot download the weights of {name} from {repository}: {reason} {advice}") from None


def _local(name: str, weights: str) -> str:
    file = user_path(weights).absolute()
    try:
        stored = safe_open(file, "numpy").keys()
    except (OSError, SafetensorError) as fault:
        raise InputError(f"weights must be pretrained, random or a safetensors file; {file}: {fault}.") from None
    if file.suffix != ".safetensors":
        raise InputError(f"Rename {file} so that it ends in .safetensors.")
    if faults := _key_faults(name, set(stored)):
        raise InputError(
            f"The weights {file} do not fit {name}: {'; '.join(faults)}. Save the state_dict of that timm model."
        )
    return str(file)


def _key_faults(name: str, stored: set[str]) -> list[str]:
    """When it drops a classifier, timm stops checking keys, and leaves the missing layers random."""
    import timm

    needed = timm.create_model(name, num_classes=0).state_dict().keys()
    whole = timm.create_model(name)
    # The hub's older files hold buffers that timm now computes.
    allowed = whole.state_dict().keys() | dict(whole.named_buffers()).keys()
    missing = sorted(key for key in needed - stored if not key.endswith("num_batches_tracked"))
    kinds = {"missing": missing, "unknown": sorted(stored - allowed - needed)}
    return [f"{len(keys)} {kind}, such as {keys[0]}" for kind, keys in kinds.items() if keys]
