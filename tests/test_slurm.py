"""The sbatch files, on a real Slurm cluster of two nodes."""

import json
import os
import pty
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from probes import probe
from slurm_cluster import run_slurm, submit_job, wait_for_job
from support import ROOT, Run, assert_identical, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("interruption", ["time limit", "pre-emption"])
def test_two_tasks_that_are_requeued_end_as_if_left_alone(
    cluster, made_up_data, monkeypatch, interruption
):
    real = os.environ.get("LITMLP_TEST_DATA") if interruption == "time limit" else None
    epochs, half_way = (1000, 2500) if real else (100, 50)
    fit = ["fit", "--recipe", "titanic", "--data.data_dir", real or made_up_data]
    fit += ["--trainer.max_epochs", epochs, probe("WaitAt", batch=half_way)]
    two_tasks = ["--ntasks-per-node=2"]
    wait_for_job(submit_job("multi_node.sbatch", *fit, options=two_tasks))

    monkeypatch.setenv("PROBE_ARMED", "1")
    job = submit_job("multi_node.sbatch", *fit, options=two_tasks)
    wait_for(Path("reached").exists)
    if interruption == "time limit":
        run_slurm("scancel", "--batch", "--signal=USR1", job)  # as --signal=B:USR1 does
    else:
        run_slurm("scontrol", "requeue", job)
    output = wait_for_job(job)

    alone, requeued = map(Run, sorted(Path("lightning_logs/titanic").iterdir()))
    assert "2 processes, global batch" in output
    assert "Stopped by SIG" in output
    assert "Going on from step" in output
    assert_identical(requeued.weights("last"), alone.weights("last"))
    assert requeued.metrics == alone.metrics


def test_two_nodes_stream_a_table_through_a_requeue(cluster, customers, monkeypatch):
    customers.to_parquet("parts", partition_cols=["plan"])
    fit = ["fit", "--data.path", "parts", "--data.target", "Churn", "--data.stream_above", 0]
    fit += ["--data.batch_size", 16, "--trainer.max_epochs", 12, "--model.patience", "null"]
    fit += [probe("WaitAt", batch=13)]
    two_nodes = ["--nodes=2", "--ntasks-per-node=1"]
    wait_for_job(submit_job("multi_node.sbatch", *fit, options=two_nodes))

    monkeypatch.setenv("PROBE_ARMED", "1")
    job = submit_job("multi_node.sbatch", *fit, "--data.cache_dir", "empty", options=two_nodes)
    wait_for(Path("reached").exists)
    assert run_slurm("squeue", "-h", "-j", job, "-o", "%N") == "first,second"
    run_slurm("scontrol", "requeue", job)
    output = wait_for_job(job)

    alone, requeued = map(Run, sorted(Path("lightning_logs/parts").iterdir()))
    assert "streamed from 3 files" in output and "Going on from step" in output
    assert_identical(requeued.weights("last"), alone.weights("last"))
    assert requeued.metrics == alone.metrics

    predict = ["predict", "--ckpt_path", alone.path, "--input", "parts", "--output", "answers"]
    assert "Wrote 400" in wait_for_job(submit_job("multi_node.sbatch", *predict, options=two_nodes))
    assert len(list(Path("answers").glob("plan=*/*.parquet"))) == 3


def test_an_array_runs_one_line_in_each_task(cluster):
    Path("lines.txt").write_text(
        "--lr 0.5\r\n--model.network.hidden '[3, 4]' --name '$(touch ran)'"
    )
    fit = ["fit", "--recipe", "xor", "--trainer.max_epochs", 5]
    wait_for_job(submit_job("array.sbatch", "lines.txt", *fit, options=["--array=1-2"]))
    first, second = (
        Run(Path("lightning_logs", name, "version_0")) for name in ("xor-1", "$(touch ran)-2")
    )
    assert first.history["learning_rate"][1] == 0.5
    assert second.weights()["net.2.weight"].shape == (4, 3)
    assert not Path("ran").exists()


def test_the_time_limit_of_an_arrays_last_task_requeues_only_that_task(cluster, monkeypatch):
    Path("lines.txt").write_text("--lr 0.5\n--lr 0.6\n")
    monkeypatch.setenv("PROBE_ARMED", "1")
    fit = ["fit", "--recipe", "xor", "--trainer.max_epochs", 150, probe("WaitAt", batch=5)]
    job = submit_job("array.sbatch", "lines.txt", *fit, options=["--array=1-2"])
    wait_for(lambda: len(list(Path().glob("lightning_logs/*/*/checkpoints/last.ckpt"))) == 2)
    assert run_slurm("squeue", "-h", "-j", f"{job}_2", "-o", "%A") == job
    run_slurm("scancel", "--batch", "--signal=USR1", f"{job}_2")
    wait_for_job(job)
    records = (Path(f"lightning_logs/xor-{task}/version_0/run.json") for task in (1, 2))
    assert [len(json.loads(each.read_text())["starts"]) for each in records] == [1, 2]


def test_srun_within_salloc_trains_one_run(cluster):
    srun = ["srun", "--ntasks-per-node=2", ROOT / "scripts/run", "fit", "--recipe", "xor"]
    salloc = ["salloc", "--job-name=interactive", "--nodes=1", "--ntasks=2"]
    out = run_slurm(*salloc, *srun, "--trainer.max_epochs=5")
    assert "2 processes" in out
    assert out.count("Saved in") == len(list(Path("lightning_logs/xor").iterdir())) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_job_that_cannot_use_its_gpu_is_refused(cluster):
    fit, gpu = ["fit", "--recipe", "xor", "--trainer.max_epochs", 5], ["--gres=gpu:1"]
    assert "--system-torch" in wait_for_job(
        submit_job("one_gpu.sbatch", *fit, options=gpu), "FAILED"
    )
    assert not Path("lightning_logs").exists()
    wait_for_job(submit_job("one_gpu.sbatch", *fit, "--trainer.accelerator", "cpu", options=gpu))


def test_one_task_can_still_start_its_own_processes(cluster):
    fit = ["fit", "--recipe", "xor", "--trainer.max_epochs", 5, "--trainer.devices", 2]
    assert "2 processes" in wait_for_job(submit_job("one_gpu.sbatch", *fit))


def test_sweep_array_survives_requeue(cluster, cli, monkeypatch):
    sweep = ["sweep", "--recipe=xor", "--vary", "lr", "[0.1, 0.2, 0.3]", "--seeds=1"]
    sweep += ["--trainer.max_epochs=300", "--trainer.accelerator=cpu", probe("WaitAt", batch=5)]
    cli(*sweep, "--name=uninterrupted")

    monkeypatch.setenv("PROBE_ARMED", "1")
    job_id = submit_job("sweep.sbatch", *sweep, options=["--array=1-2", "--gres=gpu:1"])
    wait_for(lambda: len(list(Path().glob("lightning_logs/xor/**/last.ckpt"))) == 2, seconds=200)
    run_slurm("scancel", "--batch", "--signal=USR1", f"{job_id}_1")  # the time limit warning
    run_slurm("scontrol", "requeue", f"{job_id}_2")  # preemption
    output = wait_for_job(job_id)

    assert "SIGUSR1" in output
    assert "SIGTERM" in output
    (expected_path,) = Path().glob("lightning_logs/uninterrupted/sweep_*/sweep.csv")
    (actual_path,) = Path().glob("lightning_logs/xor/sweep_*/sweep.csv")
    pd.testing.assert_frame_equal(pd.read_csv(actual_path), pd.read_csv(expected_path))


@pytest.fixture
def echo_project():
    """A project with only scripts/slurm, whose program prints its arguments and environment."""
    shutil.copytree(ROOT / "scripts/slurm", "project/scripts/slurm")
    Path("project/scripts/slurm/project.sh").write_text(
        f"program=({sys.executable} -m echo_program)\nfit_flags=(--resume job)\n"
    )
    Path("echo_program.py").write_text(
        "import json, os, sys\nprint(json.dumps([sys.argv[1:], dict(os.environ)]))\n"
    )
    return Path("project")


def test_sbatch_files_run_another_project_with_prefix(cluster, echo_project, monkeypatch):
    monkeypatch.setenv("LITMLP_PREFIX", "env 'IMAGE=my $(image).sif'")
    fit_job = submit_job("one_gpu.sbatch", "fit", "--name", "a b", root=echo_project)
    monkeypatch.setenv("LITMLP_PROGRAM", f"{sys.executable} echo_program.py first")
    search_job = submit_job("sweep.sbatch", "search", options=["--array=1"], root=echo_project)

    arguments, environment = json.loads(wait_for_job(fit_job))
    assert arguments == ["fit", "--resume", "job", "--name", "a b"]
    assert environment["IMAGE"] == "my $(image).sif"
    assert json.loads(wait_for_job(search_job))[0] == ["first", "search"]


def test_prefix_with_unmatched_quote_fails_job(cluster, echo_project, monkeypatch):
    monkeypatch.setenv("LITMLP_PREFIX", "env 'IMAGE=my.sif")
    job_id = submit_job("one_gpu.sbatch", "fit", root=echo_project)
    assert "unmatched single quote" in wait_for_job(job_id, "FAILED")


def test_step_receives_cpus_per_task(cluster, monkeypatch):
    monkeypatch.setenv("LITMLP_PROGRAM", "sh -c 'scontrol show step $SLURM_JOB_ID.0'")
    options = ["--cpus-per-task=2"]
    assert "CPUs=2" in wait_for_job(submit_job("one_gpu.sbatch", "test", options=options))


def run_in_interactive_step(command):
    """Type `command` into the shell of `srun -n2 --pty bash`, and return its output."""
    controller, terminal = pty.openpty()
    srun = ["srun", "--nodes=1", "--ntasks=2", "--pty", "bash", "--norc"]
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(srun, start_new_session=True, **streams) as process:
        try:
            os.write(controller, f"{command} >output.txt 2>&1; exit\n".encode())
            process.wait(timeout=200)
        finally:
            process.terminate()
            os.close(controller)
            os.close(terminal)
    return Path("output.txt").read_text().strip()


FIT_XOR = "fit --recipe xor --trainer.max_epochs 5"
RUN = shlex.quote(str(ROOT / "scripts/run"))


@pytest.mark.parametrize(("launcher", "process_count"), [("", 1), ("srun --overlap -n2", 2)])
def test_command_in_interactive_step(cluster, launcher, process_count):
    output = run_in_interactive_step(f"{launcher} {RUN} {FIT_XOR}")
    assert "Saved in" in output
    assert read_process_counts() == [process_count]


@pytest.mark.parametrize(
    ("script", "process_count"),
    [
        (f"--ntasks-per-node=2 {ROOT}/scripts/slurm/multi_node.sbatch {FIT_XOR}", 2),
        (f"--wrap {shlex.quote(f'{RUN} {FIT_XOR}')}", 1),
    ],
    ids=["with srun", "without srun"],
)
def test_sbatch_from_interactive_step(cluster, monkeypatch, script, process_count):
    monkeypatch.setenv("LITMLP_ROOT", str(ROOT))
    wait_for_job(run_in_interactive_step(f"sbatch --parsable -N1 -c1 --gres=none {script}"))
    assert read_process_counts() == [process_count]


def read_process_counts():
    records = Path().glob("lightning_logs/*/*/run.json")
    return [
        start["processes"] for path in records for start in json.loads(path.read_text())["starts"]
    ]


def test_job_drops_cpu_binding_of_submitting_step(cluster, echo_project, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    monkeypatch.setenv("SLURM_CPU_BIND", "quiet,mask_cpu:0xF000")
    _, environment = json.loads(
        wait_for_job(submit_job("one_gpu.sbatch", "fit", root=echo_project))
    )
    assert "0xF000" not in environment.get("SLURM_CPU_BIND", "")


PRINT_DEVICE = """
import os, pretend_device
from litmlp.runs.assembly import assemble
from litmlp.runs.trainer import training_trainer

with pretend_device.pretend_device("cuda"):  # it has one GPU, as each of these tasks has
    trainer = training_trainer(assemble(recipe="xor"), verbose=False)
    trainer.strategy.cluster_environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    visible = os.environ["CUDA_VISIBLE_DEVICES"]
    print(trainer.local_rank, trainer.world_size, trainer.strategy.root_device, visible)
"""


def test_gpus_per_task_gives_each_rank_its_visible_gpu(cluster):
    srun = ["srun", "--nodes=1", "--ntasks=2", "--gpus-per-task=1"]
    output = run_slurm(*srun, sys.executable, "-c", PRINT_DEVICE)
    assert sorted(output.splitlines()) == ["0 2 cuda:0 0", "1 2 cuda:0 1"]
