"""Write tests/data/real_vae: a photograph, and what diffusers makes of it through SDXL's own VAE in fp32.

    pip install scikit-image
    python tools/references/real_vae.py

The photograph is NASA's portrait of Eileen Collins, which is in the public domain and comes with scikit-image.
"""

import torch
from diffusers import AutoencoderKL
from diffusers.image_processor import VaeImageProcessor
from folders import DATA
from PIL import Image
from skimage.data import astronaut

OUTPUT = DATA / "real_vae"
SEED = 7


@torch.no_grad()
def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    photo = Image.fromarray(astronaut()).crop((144, 24, 304, 216))
    photo.save(OUTPUT / "photo.png", optimize=True)
    vae, processor = AutoencoderKL.from_pretrained("stabilityai/sdxl-vae").eval(), VaeImageProcessor()
    latents = vae.encode(processor.preprocess(photo)).latent_dist.sample(torch.Generator("cpu").manual_seed(SEED))
    processor.postprocess(vae.decode(latents).sample)[0].save(OUTPUT / "decoded.png", optimize=True)


if __name__ == "__main__":
    main()
