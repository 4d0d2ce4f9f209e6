"""A real Slurm cluster of two nodes on the loopback interface, for the `cluster` fixture."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support import ROOT, free_port, wait_for

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={directory}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool/%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
GresTypes=gpu
NodeName=first NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 Gres=gpu:2
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def start_cluster(directory):
    """Run the daemons. The environment must have SLURM_CONF set to `directory`/slurm.conf."""
    directory.chmod(0o755)
    (directory / "state").mkdir()
    (directory / "spool").mkdir()
    (directory / "key").write_bytes(os.urandom(128))
    (directory / "key").chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    ports = free_port(), free_port(), free_port()
    config = SLURM_CONFIG.format(host=host, directory=directory, ports=ports)
    (directory / "slurm.conf").write_text(config)
    (directory / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    munge = ["munged", "--foreground", "--force", f"--socket={directory}/munge.socket"]
    munge += [f"--{kind}-file={directory / kind}" for kind in ("key", "pid", "seed")]
    daemons = []
    try:
        with (directory / "log").open("w") as log:
            daemons.append(subprocess.Popen(munge, stdout=log, stderr=log))
            wait_for((directory / "munge.socket").exists)
            for command in ["slurmctld"], ["slurmd", "-N", "first"], ["slurmd", "-N", "second"]:
                daemons.append(subprocess.Popen([*command, "-D"], stdout=log, stderr=log))
        wait_for(lambda: run_slurm("sinfo", "-h", "-o", "%t") == "idle")
        yield
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


def run_slurm(*command):
    """Run a Slurm client command, and return its standard output."""
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout.strip()


def submit_job(file_name, *arguments, options=(), root=ROOT):
    """Submit `root`/scripts/slurm/`file_name` for one CPU and no GPU, and return the job ID."""
    options = ["--parsable", "--nodes=1", "--gres=none", "--cpus-per-task=1", *options]
    command = ["sbatch", *options, Path(root, "scripts/slurm", file_name), *arguments]
    environment = os.environ | {"LITMLP_ROOT": str(Path(root).absolute())}
    return subprocess.check_output(list(map(str, command)), text=True, env=environment).strip()


def wait_for_job(job_id, expected_state="COMPLETED"):
    """Wait until the job has ended in `expected_state`, and return its output."""
    wait_for(lambda: not run_slurm("squeue", "-h", "-j", job_id), seconds=400)
    output = "".join(path.read_text() for path in sorted(Path().glob(f"slurm-{job_id}*.out")))
    states = run_slurm("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%T").split()
    assert set(states) == {expected_state}, output
    return output
