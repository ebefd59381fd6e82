"""Every setting of a run, in the groups that decide which results may be compared."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dmlbench.errors import InputError, unknown


def split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]() ").split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_boolean)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_refuse_boolean)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_refuse_boolean)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_refuse_boolean)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Validate, and word the first fault for the person who typed it."""
        place = f"{where}: " if where else ""
        for key in values:
            if key not in cls.model_fields:
                raise InputError(f"{place}{unknown('setting', key, cls.model_fields)}")
        try:
            return cls.model_validate(values)
        except ValidationError as faults:
            fault = faults.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["loc"]:
                reason = f"{fault['loc'][0]} = {fault['input']!r} is not valid: {reason[0].lower()}{reason[1:]}"
            raise InputError(f"{place}{reason}.") from None


class Protocol(Strict):
    """What must match for two rows to be compared, beside the data."""

    split: Literal["test", "validation"] = "test"
    backbone: str = "convnet"
    weights: str = "pretrained"
    train: Literal["all", "head"] = "all"
    dim: Count = 64
    image_size: Annotated[Count, Field(ge=8, le=1024)] = 28
    centre_crop: Annotated[Share, Field(ge=0.25)] = 1.0
    augment: Literal["none", "crop_flip"] = "none"
    crop_from: Literal["resized", "original"] = "resized"
    min_crop_area: Share = 0.08
    batch_size: Count = 64
    per_class: Count = 4
    steps: Count | None = 300
    epochs: Count | None = None
    lr_drop_epochs: Annotated[tuple[Count, ...], BeforeValidator(split_commas)] = ()
    lr_drop: Share = 0.3
    weight_decay: Amount = 0.0


class Method(Strict):
    """What is being compared, beside the loss and its arguments."""

    lr: Amount = 1e-3
    backbone_lr: Amount | None = None
    proxy_lr: Amount = 1e-2


class Settings(Method, Protocol):
    # The environment: recorded, but no bar to a comparison.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    threads: Count = 1
    # These change no number.
    loader_threads: Natural | None = None
    checkpoint_seconds: Amount = 300.0

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.batch_size % self.per_class or self.batch_size < 2 * self.per_class:
            raise ValueError(
                f"batch_size = {self.batch_size} cannot be made of classes of per_class = {self.per_class}:"
                " it must be a multiple of per_class, and hold two classes or more"
            )
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("Give the length of training as either steps or epochs")
        if self.train == "head" and self.augment != "none":
            raise ValueError("train = 'head' learns from cached features, so it needs augment = 'none'")
        return self

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        return cls.checked(overlay(*layers))

    def group(self, group: type[Strict]) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(group.model_fields))


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge layers of settings; later ones win. `steps` and `epochs` replace each other."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if layer.keys() & {"steps", "epochs"}:
            merged |= {"steps": None, "epochs": None}
        merged |= layer
    return merged
