"""Check for the optional packages that export imports."""

import sys
from importlib.util import find_spec

from litmlp.errors import LitmlpError

ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def require_onnx_packages(python_version: tuple[int, int] = sys.version_info[:2]) -> None:
    missing_packages = [name for name in ONNX_PACKAGES if find_spec(name) is None]
    if "onnxruntime" in missing_packages and python_version >= (3, 15):
        raise LitmlpError(
            "export needs ONNX Runtime, which has no build for Python {}.{}. Export this checkpoint "
            "from an environment with Python 3.14.".format(*python_version)
        )
    if missing_packages:
        raise LitmlpError(f"export needs: pip install {' '.join(missing_packages)}")
