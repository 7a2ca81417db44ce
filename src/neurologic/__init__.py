"""Logic rules that tell what a trained neural network has learned."""

import lazy_loader

from neurologic._migrations import register_old_modules

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that running saved rules needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_old_modules()
