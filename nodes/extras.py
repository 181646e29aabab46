"""Loading an optional dependency when a node that needs it is made, so that no run waits for the import."""

import importlib

from fanin import FaninError


class MissingExtra(FaninError, ImportError):
    """A node needs a package that is not installed."""


def require(module: str, extra: str, user: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingExtra(f"{user} needs the package {package}. Run: pip install 'fanin[{extra}]'") from error
