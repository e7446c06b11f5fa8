"""Network-wide architecture and training hyperparameters."""

from typing import Literal, get_args

from msgspec import Struct

ActivationName = Literal["relu", "leaky-relu", "gelu", "tanh", "sigmoid", "softplus"]
NormKind = Literal["batch", "group", "none"]
PoolingOrder = Literal["early", "late"]
Init = Literal["identity", "he", "glorot", "lecun", "orthogonal"]
Loss = Literal["cross-entropy", "squared-error", "hinge"]
OptimizerName = Literal["muon", "sgd", "adagrad", "adam"]
AugmentationPolicy = Literal["full", "basic"]

CONFIG_KEYWORDS: dict[str, dict[str, str]] = {
    "activation": {name: name for name in get_args(ActivationName)},
    "norm": {"batch": "batch-norm", "group": "group-norm", "none": "no-norm"},
    "pooling_order": {name: f"{name}-pooling" for name in get_args(PoolingOrder)},
    "init": {name: f"{name}-init" for name in get_args(Init)},
    "loss": {name: name for name in get_args(Loss)},
    "optimiser": {name: name for name in get_args(OptimizerName)},
    "augmentation": {name: f"{name}-augmentation" for name in get_args(AugmentationPolicy)},
}
"""The keyword in architecture text for each value of each categorical field."""


class NetworkConfig(Struct, frozen=True, omit_defaults=True):
    activation: ActivationName = "relu"
    norm: NormKind = "batch"
    pooling_order: PoolingOrder = "early"
    """Early pooling precedes normalization and activation, which then process fewer values."""
    init: Init = "identity"
    loss: Loss = "cross-entropy"
    optimiser: OptimizerName = "muon"
    rate: float = 0.0
    """The peak learning rate. Zero selects the recipe's default."""
    decay: float = 0.0
    augmentation: AugmentationPolicy = "full"
    """`basic` allows only flips and translations."""
    strength: float = 1.0
    """Multiplies the augmentation's magnitudes."""

    def __str__(self) -> str:
        """Format the fields that differ from their defaults."""
        return " ".join(
            CONFIG_KEYWORDS[field][value] if field in CONFIG_KEYWORDS else f"{field}-{value}"
            for field in self.__struct_fields__
            if (value := getattr(self, field)) != getattr(NetworkConfig(), field)
        )
