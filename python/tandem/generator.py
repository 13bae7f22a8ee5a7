"""Seeds from generators: Tandem's own, and PyTorch's where the caller has it."""

import sys
import threading
from typing import Any, Self

from tandem.errors import InputError

SEEDS = 1 << 63
_lock = threading.Lock()


class Generator:
    """Stands in for torch.Generator. Its first image has its seed, and each later one the next number."""

    def __init__(self, device: object = "cpu") -> None:
        self.device = str(device)
        self.manual_seed(67280421310721)  # PyTorch's, for one that is never seeded.

    def manual_seed(self, seed: int) -> Self:
        self._seed = int(seed)
        self._used = 0
        return self

    def initial_seed(self) -> int:
        return self._seed


def take_seed(generator: Any, images: int) -> tuple[int, str]:
    """The seed of the first of these images, and whose noise it stands for. The generator moves on."""
    torch = sys.modules.get("torch")
    with _lock:
        if isinstance(generator, Generator):
            seed = generator.initial_seed() + generator._used
            generator._used += images
        elif torch and isinstance(generator, torch.Generator):
            seed = generator.initial_seed()
            is_fresh = torch.equal(
                generator.get_state(), torch.Generator(generator.device).manual_seed(seed).get_state()
            )
            drawn = int(torch.randint(1 << 32, (), generator=generator, device=generator.device))
            seed = seed if is_fresh else drawn
        else:
            raise InputError(
                f"generator {generator!r:.60}: expected a tandem.Generator or a torch.Generator; or pass seed="
            )
    return seed % SEEDS, "cuda" if str(generator.device).startswith("cuda") else "cpu"
