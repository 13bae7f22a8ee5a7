"""The names and shapes of the tensors in an SDXL single file, for a model of any size. It makes no weights."""

from dataclasses import dataclass

type Shapes = dict[str, tuple[int, ...]]

RESNETS = 2


def layer(name: str, *shape: int) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def vae_resnet(name: str, before: int, width: int) -> Shapes:
    shapes = layer(f"{name}.norm1", before) | layer(f"{name}.conv1", width, before, 3, 3)
    shapes |= layer(f"{name}.norm2", width) | layer(f"{name}.conv2", width, width, 3, 3)
    return shapes | (layer(f"{name}.nin_shortcut", width, before, 1, 1) if before != width else {})


@dataclass(frozen=True)
class Ldm:
    """The defaults are SDXL base's."""

    channels: tuple[int, ...] = (320, 640, 1280)
    depths: tuple[int, ...] = (0, 2, 10)
    vae_channels: tuple[int, ...] = (128, 256, 512, 512)
    vae_resnets: int = 2
    first: int = 768
    """The width of the first text encoder. The next three are of the second."""
    second: int = 1280
    layers: int = 32
    mlp_factor: int = 4
    hint_channels: tuple[int, ...] = (16, 16, 32, 32, 96, 96, 256)

    @property
    def time(self) -> int:
        return 4 * self.channels[0]

    @property
    def context(self) -> int:
        return self.first + self.second

    @property
    def conditions(self) -> int:
        return 6 * 256 + self.second

    @property
    def hint(self) -> tuple[int, ...]:
        return (3, *self.hint_channels, self.channels[0])

    def resnet(self, name: str, before: int, width: int) -> Shapes:
        shapes = layer(f"{name}.in_layers.0", before) | layer(f"{name}.in_layers.2", width, before, 3, 3)
        shapes |= layer(f"{name}.emb_layers.1", width, self.time)
        shapes |= layer(f"{name}.out_layers.0", width) | layer(f"{name}.out_layers.3", width, width, 3, 3)
        return shapes | (layer(f"{name}.skip_connection", width, before, 1, 1) if before != width else {})

    def transformer(self, name: str, width: int, depth: int) -> Shapes:
        shapes = layer(f"{name}.norm", width) | layer(f"{name}.proj_in", width, width)
        for block in (f"{name}.transformer_blocks.{i}" for i in range(depth)):
            for attention, source in (("attn1", width), ("attn2", self.context)):
                shapes[f"{block}.{attention}.to_q.weight"] = (width, width)
                shapes |= {f"{block}.{attention}.to_{part}.weight": (width, source) for part in "kv"}
                shapes |= layer(f"{block}.{attention}.to_out.0", width, width)
            shapes |= layer(f"{block}.ff.net.0.proj", 8 * width, width) | layer(f"{block}.ff.net.2", width, 4 * width)
            for i in (1, 2, 3):
                shapes |= layer(f"{block}.norm{i}", width)
        return (shapes | layer(f"{name}.proj_out", width, width)) if depth else {}

    def way_down(self, resnets: int) -> tuple[Shapes, list[int]]:
        """What a UNet and a ControlNet share, and the width of each skip."""
        shapes = layer("time_embed.0", self.time, self.channels[0]) | layer("time_embed.2", self.time, self.time)
        shapes |= layer("label_emb.0.0", self.time, self.conditions) | layer("label_emb.0.2", self.time, self.time)
        shapes |= layer("input_blocks.0.0", self.channels[0], 4, 3, 3)
        skips = [self.channels[0]]
        for width, depth in zip(self.channels, self.depths, strict=True):
            for _ in range(resnets):
                block = f"input_blocks.{len(skips)}"
                shapes |= self.resnet(f"{block}.0", skips[-1], width) | self.transformer(f"{block}.1", width, depth)
                skips.append(width)
            if width != self.channels[-1]:
                shapes |= layer(f"input_blocks.{len(skips)}.0.op", width, width, 3, 3)
                skips.append(width)
        shapes |= self.resnet("middle_block.0", width, width) | self.transformer("middle_block.1", width, depth)
        return shapes | self.resnet("middle_block.2", width, width), skips

    def unet(self) -> Shapes:
        shapes, skips = self.way_down(RESNETS)
        before, count = skips[-1], len(skips)
        for width, depth in zip(self.channels[::-1], self.depths[::-1], strict=True):
            for _ in range(RESNETS + 1):
                block = f"output_blocks.{count - len(skips)}"
                shapes |= self.resnet(f"{block}.0", before + skips.pop(), width) | self.transformer(
                    f"{block}.1", width, depth
                )
                before = width
            if skips:
                shapes |= layer(f"{block}.2.conv", width, width, 3, 3)
        return shapes | layer("out.0", before) | layer("out.2", 4, before, 3, 3)

    def controlnet(self) -> Shapes:
        shapes, skips = self.way_down(1)
        for i, width in enumerate(skips):
            shapes |= layer(f"zero_convs.{i}.0", width, width, 1, 1)
        for i in range(len(self.hint) - 1):
            shapes |= layer(f"input_hint_block.{2 * i}", self.hint[i + 1], self.hint[i], 3, 3)
        return shapes | layer("middle_block_out.0", width, width, 1, 1)

    def vae_half(self, name: str, way: str, levels: list[int], resnets: int, inputs: int, outputs: int) -> Shapes:
        before, deepest = self.vae_channels[levels[0]], self.vae_channels[-1]
        shapes = layer(f"{name}.conv_in", before, inputs, 3, 3) | layer(f"{name}.mid.attn_1.norm", deepest)
        for part in ("q", "k", "v", "proj_out"):
            shapes |= layer(f"{name}.mid.attn_1.{part}", deepest, deepest, 1, 1)
        for i in (1, 2):
            shapes |= vae_resnet(f"{name}.mid.block_{i}", deepest, deepest)
        for level in levels:
            for i in range(resnets):
                shapes |= vae_resnet(f"{name}.{way}.{level}.block.{i}", before, self.vae_channels[level])
                before = self.vae_channels[level]
            if level != levels[-1]:
                shapes |= layer(f"{name}.{way}.{level}.{way}sample.conv", before, before, 3, 3)
        return shapes | layer(f"{name}.norm_out", before) | layer(f"{name}.conv_out", outputs, before, 3, 3)

    def vae(self) -> Shapes:
        shapes = self.vae_half("encoder", "down", [0, 1, 2, 3], self.vae_resnets, 3, 8) | layer(
            "quant_conv", 8, 8, 1, 1
        )
        return (
            shapes
            | self.vae_half("decoder", "up", [3, 2, 1, 0], self.vae_resnets + 1, 4, 3)
            | layer("post_quant_conv", 4, 4, 1, 1)
        )

    def open_clip(self) -> Shapes:
        shapes: Shapes = {"token_embedding.weight": (49408, self.second), "positional_embedding": (77, self.second)}
        for block in (f"transformer.resblocks.{i}" for i in range(self.layers)):
            shapes |= {
                f"{block}.attn.in_proj_weight": (3 * self.second, self.second),
                f"{block}.attn.in_proj_bias": (3 * self.second,),
            }
            shapes |= layer(f"{block}.attn.out_proj", self.second, self.second)
            shapes |= layer(f"{block}.ln_1", self.second) | layer(
                f"{block}.mlp.c_fc", self.mlp_factor * self.second, self.second
            )
            shapes |= layer(f"{block}.ln_2", self.second) | layer(
                f"{block}.mlp.c_proj", self.second, self.mlp_factor * self.second
            )
        return shapes | layer("ln_final", self.second) | {"text_projection": (self.second, self.second)}

    def checkpoint(self, first_encoder: Shapes) -> Shapes:
        """The first text encoder keeps transformers' names, so the caller takes those from there."""
        parts = {
            "model.diffusion_model.": self.unet(),
            "first_stage_model.": self.vae(),
            "conditioner.embedders.0.transformer.text_model.": {
                name.removeprefix("text_model."): shape for name, shape in first_encoder.items()
            },
            "conditioner.embedders.1.model.": self.open_clip(),
        }
        return {prefix + name: shape for prefix, part in parts.items() for name, shape in part.items()}
