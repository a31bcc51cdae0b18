"""`package::path` in a config's `_base_`.

mmengine finds such packages with `pkg_resources`, which setuptools no longer has, and knows only
OpenMMLab's own.
"""

from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config
from mmengine.config import config as config_module

PREFIX = "mmuda::"
_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package, a checkout beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_stock_cfg_path = Config._get_cfg_path


def cfg_path(path: str, parent: str) -> tuple[str, str | None]:
    """The file that `path` names in the config `parent`, and the registry scope of its types."""
    if path.startswith(PREFIX):
        return str(CONFIGS / path.removeprefix(PREFIX)), None
    if path.startswith("mmdet::"):  # mmengine refuses names such as gn+ws and legacy_1.x.
        shipped = Path(_installed_path("mmdet"), ".mim", "configs", path.removeprefix("mmdet::"))
        if shipped.is_file():
            return str(shipped), "mmdet"
    file, scope = _stock_cfg_path(path, parent)
    return file, scope


def _installed_path(package: str) -> str:
    spec = find_spec(package)
    return str(Path(spec.origin).parent) if spec and spec.origin else ""


vars(config_module).update(is_installed=_installed_path, get_installed_path=_installed_path)
Config._get_cfg_path = staticmethod(cfg_path)
