"""Nodes for ComfyUI that draw on a Tandem server. Link or copy this folder to custom_nodes/tandem."""

from .nodes import ControlNet, Generate, Lora, Reference

# Saved workflows hold these keys.
NODE_CLASS_MAPPINGS = {
    "TandemGenerate": Generate,
    "TandemLora": Lora,
    "TandemControlNet": ControlNet,
    "TandemReference": Reference,
}
NODE_DISPLAY_NAME_MAPPINGS = {
    "TandemGenerate": "Tandem Generate",
    "TandemLora": "Tandem LoRA",
    "TandemControlNet": "Tandem ControlNet",
    "TandemReference": "Tandem Reference",
}
WEB_DIRECTORY = "web"
