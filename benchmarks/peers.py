"""Other libraries, which are installed into an environment of their own and run there."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

import torch

PEERS = Path(__file__).parent.parent / ".venv-peers"
PACKAGES = ("pytabkit==1.8.0", "catboost==1.2.10", "skrub==0.11.0", "torchdata==0.11.0", "pyarrow")
# Without its dependency on torchvision, which it does not use here and which needs another torch.
LITDATA, LITDATA_NEEDS = "litdata==0.2.78", ("boto3", "tifffile", "obstore")


def ask_peer(job: str, *arguments: str, script: str = "peer_jobs") -> Any:
    """Run a job of that script, on one thread."""
    python, ready = PEERS / "bin/python", PEERS / "ready"
    if not ready.exists() or ready.read_text() != str(PACKAGES):
        print("Installing the peers into .venv-peers", file=sys.stderr)
        venv.create(PEERS, clear=True, with_pip=True)
        torch_pin = f"torch=={torch.__version__.partition('+')[0]}"
        for packages in [torch_pin, *PACKAGES, *LITDATA_NEEDS], ["--no-deps", LITDATA]:
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        ready.write_text(str(PACKAGES))
    printed = subprocess.check_output(
        [python, "-P", Path(__file__).with_name(f"{script}.py"), job, *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        text=True,
    )
    return json.loads(printed.splitlines()[-1])
