"""The search for clauses. Its modules need numba, so they are imported only once a fit asks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
