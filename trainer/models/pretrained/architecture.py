"""This module reads the sizes of a Chronos-2 network from its config.json, and lists the tensors that it needs."""

from typing import Literal, Self

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator


class ChronosConfig(BaseModel):
    """ChronosConfig is the `chronos_config` section of config.json, limited to the settings that are supported."""

    context_length: PositiveInt
    input_patch_size: PositiveInt
    input_patch_stride: PositiveInt
    output_patch_size: PositiveInt
    max_output_patches: PositiveInt
    quantiles: list[float] = Field(min_length=2)
    time_encoding_scale: PositiveInt | None = None
    use_arcsinh: Literal[True]
    use_reg_token: Literal[True]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not self.input_patch_size == self.input_patch_stride == self.output_patch_size:
            raise ValueError("its patches overlap or differ in size")
        if self.quantiles != sorted(set(self.quantiles)):
            raise ValueError("its quantiles are not in order")
        return self


class Architecture(BaseModel):
    """An Architecture holds the sizes in a Chronos-2 config.json, under their published names."""

    architectures: tuple[Literal["Chronos2Model"]]
    chronos_config: ChronosConfig
    d_model: PositiveInt
    d_ff: PositiveInt
    d_kv: PositiveInt = Field(multiple_of=2)
    num_heads: PositiveInt
    num_layers: PositiveInt
    feed_forward_proj: Literal["relu"] = "relu"
    layer_norm_epsilon: PositiveFloat = 1e-6
    rope_theta: PositiveFloat = 10_000

    @property
    def patch(self) -> int:
        """The number of steps in one token."""
        return self.chronos_config.input_patch_size

    @property
    def context(self) -> int:
        """The greatest number of past steps that the network reads."""
        return self.chronos_config.context_length

    @property
    def horizon(self) -> int:
        """The greatest number of steps that the network predicts in one pass."""
        return self.chronos_config.max_output_patches * self.patch

    @property
    def levels(self) -> list[float]:
        """The quantile levels that the network predicts, in rising order."""
        return self.chronos_config.quantiles

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each tensor, by its published name. A matrix is [outputs, inputs]."""
        width, hidden, heads = self.d_model, self.d_ff, self.num_heads * self.d_kv
        shapes = {"shared.weight": (2, width), "encoder.final_layer_norm.weight": (width,)}
        for end, inputs, outputs in (
            ("input", 3 * self.patch, width),
            ("output", width, len(self.levels) * self.patch),
        ):
            layers = {"hidden": (hidden, inputs), "output": (outputs, hidden), "residual": (outputs, inputs)}
            for layer, shape in layers.items():
                shapes[f"{end}_patch_embedding.{layer}_layer.weight"] = shape
                shapes[f"{end}_patch_embedding.{layer}_layer.bias"] = shape[:1]
        attention = {f"self_attention.{name}": (heads, width) for name in "qkv"} | {"self_attention.o": (width, heads)}
        dense = {"mlp.wi": (hidden, width), "mlp.wo": (width, hidden)}
        for block in range(self.num_layers):
            for index, matrices in enumerate((attention, attention, dense)):
                prefix = f"encoder.block.{block}.layer.{index}"
                shapes[f"{prefix}.layer_norm.weight"] = (width,)
                shapes |= {f"{prefix}.{name}.weight": shape for name, shape in matrices.items()}
        return shapes
