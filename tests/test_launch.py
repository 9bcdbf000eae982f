"""The launch scripts, against a fake gcloud whose workers are folders, and a fake Slurm."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[1] / "launch"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers' half needs Linux's tools")

# The scripts see only these and the fakes, so no test can reach a real gcloud, sbatch or package index.
TOOLS = (
    "bash cat comm cp date dirname find flock git grep gzip mkdir mktemp mv realpath rm setsid sleep sort tail "
    "tar touch tr true xargs"
)
AWKWARD = [
    "--config=demo",
    "--config.a=two  words",
    """--config.b=it's "quoted" \\ & $HOME `date` $(date); *""",
    "--config.c=(1, 2)\nnäh 手语",
    "--config.d",
    "",
    "~",
    "--dry-run",
]
BUCKET = ["--workdir=gs://bucket/a run", "--config.data.dir=gs://bucket/prepared"]

RECORD = """
import json, os, pathlib, shutil, signal, subprocess, sys, time
root, args = pathlib.Path(os.environ["FAKES"]), sys.argv[1:]
def flag(name):
    return next((a.split("=", 1)[1] for a in reversed(args) if a.startswith(name + "=")), None)
def record():
    with (root / (pathlib.Path(sys.argv[0]).name + ".calls")).open("a") as file:
        file.write(json.dumps({"args": args, "distributed": os.environ.get("TSR_DISTRIBUTED")}) + "\\n")
"""
GCLOUD = """
record()
assert args[:3] == ["compute", "tpus", "tpu-vm"] and flag("--zone")
verb, words = args[3], [a for a in args[4:] if not a.startswith("--")]
fail = os.environ.get("FAIL")
if fail == verb:
    sys.exit(1)
if verb == "list":
    for vm in sorted((root / "vms").iterdir()):
        spot = "True" if (vm / "spot").exists() else ""
        print(vm.name, (vm / "state").read_text(), len(list(vm.glob("worker*"))), spot, "", sep=",")
    sys.exit()
vm = root / "vms" / next((w.split(":")[0] for w in words if ":" in w), words[0])
homes = sorted(vm.glob("worker*" if flag("--worker") == "all" else f"worker{flag('--worker')}"))
if verb == "create":
    for worker in range(2 if flag("--accelerator-type") == "v4-16" else 1):
        (vm / f"worker{worker}").mkdir(parents=True)
    (vm / "state").write_text("READY")
    if "--spot" in args:
        (vm / "spot").touch()
    sys.exit(fail == "after create")
elif verb == "delete":
    shutil.rmtree(vm)
elif verb == "scp" and words[-1].endswith(":"):
    for home in homes:
        for source in words[:-1]:
            shutil.copy(source, home)
elif verb == "scp":
    shutil.copy(homes[0] / words[0].split(":")[1], words[1])
elif verb == "ssh":
    command = flag("--command")
    reached = [home for home in homes if fail != f"{command.split()[2]} on {home.name}"]
    codes = [subprocess.call(["bash", "-c", command], cwd=h, env={**os.environ, "HOME": str(h)}) for h in reached]
    sys.exit(max(codes) if reached == homes else 255)
"""
TSR = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
record()
workdir = flag("--workdir") or "runs/demo"
if not workdir.startswith("gs://"):
    pathlib.Path(workdir).mkdir(parents=True, exist_ok=True)
    pathlib.Path(workdir, "results.json" if workdir == "runs/demo" else "checkpoint").write_text(str(time.time()))
print("epoch 1", file=sys.stderr)
time.sleep(float(flag("--config.seconds") or 0))
print("the end", file=sys.stderr)
sys.exit(int(flag("--config.exit") or 0))
"""
UV = """
record()
if os.environ.get("FAIL") == "uv":
    sys.exit(1)
if args[0] == "venv":
    pathlib.Path(args[-1], "bin").mkdir(parents=True)
    shutil.copy(root / "bin/tsr", pathlib.Path(args[-1], "bin"))
"""
PIP = """
target = pathlib.Path(args[args.index("--target") + 1], "bin")
target.mkdir(parents=True)
shutil.copy(root / "uv", target)
"""
# Like the real one, runs a copy of the script.
SBATCH = """
record()
script = next(i for i, a in enumerate(args) if not a.startswith("--"))
os.environ.update(SLURM_JOB_NUM_NODES=flag("--nodes"), SLURM_CPUS_PER_TASK=flag("--cpus-per-task"))
sys.exit(subprocess.call([shutil.copy(args[script], root), *args[script + 1 :]]))
"""
SRUN = "record()\nsys.exit(subprocess.call(args[1:]))"
DF = 'print("Type", "nfs4" if args[-1].startswith(str(root / "nfs")) else "ext4", sep="\\n")'


class Cloud:
    def __init__(self, root):
        self.root = root
        self.checkout = root / "my checkout"
        for folder in ("bin", "vms", "nfs", "home"):
            (root / folder).mkdir()
        for tool in TOOLS.split():
            (root / "bin" / tool).symlink_to(shutil.which(tool))
        fakes = {"gcloud": GCLOUD, "tsr": TSR, "python3": PIP, "sbatch": SBATCH, "srun": SRUN, "df": DF, "../uv": UV}
        for name, body in fakes.items():
            (root / "bin" / name).write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{RECORD}\n{body}")
            (root / "bin" / name).chmod(0o755)
        self.env = {"PATH": str(root / "bin"), "HOME": str(root / "home"), "FAKES": str(root), "LC_ALL": "C.UTF-8"}
        shutil.copytree(LAUNCH, self.checkout / "launch")
        (self.checkout / ".gitignore").write_text("*.secret\n")
        self.git("init")

    def git(self, *args):
        subprocess.run(["git", *args], cwd=self.checkout, env=self.env, check=True, capture_output=True)

    def script(self, name, *args, status=0, fail=""):
        command = [self.checkout / "launch" / name, *args]
        env = {**self.env, "FAIL": fail}
        done = subprocess.run(command, cwd=self.checkout, env=env, capture_output=True, encoding="utf-8", timeout=60)
        assert done.returncode == status, done.stderr
        return done

    def tpu(self, command, *args, name="vm", **options):
        return self.script("tpu.sh", command, name, "--zone=zone-a", *args, **options)

    def create(self, *args, hosts=1, **options):
        return self.tpu("create", f"--accelerator-type=v4-{8 * hosts}", *args, **options)

    def run(self, *args, setup=()):
        """Runs a job to its end on every worker."""
        self.tpu("run", *setup, "--", *args)
        self.tpu("logs", "--worker=all")

    def calls(self, program, field="args"):
        path = self.root / f"{program}.calls"
        return [json.loads(line)[field] for line in path.read_text().splitlines()] if path.exists() else []

    def set_state(self, state):
        (self.root / "vms/vm/state").write_text(state)

    def home(self, worker=0):
        return self.root / f"vms/vm/worker{worker}"

    def vms(self):
        return sorted(path.name for path in (self.root / "vms").iterdir())


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH")
def test_shellcheck():
    done = subprocess.run(["shellcheck", "-x", *sorted(LAUNCH.glob("*.sh"))], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("flags", "added"),
    [
        (["--accelerator-type=v6e-8"], ["--version=v2-alpha-tpuv6e"]),
        (["--accelerator-type=v5p-8"], ["--version=v2-alpha-tpuv5"]),
        (["--accelerator-type=v5litepod-4", "--spot"], ["--version=v2-alpha-tpuv5-lite"]),
        (["--accelerator-type=v3-8", "--version=mine", "--description=it's mine"], []),
    ],
)
def test_create(cloud, flags, added):
    assert "being billed" in cloud.tpu("create", "--project=p", *flags).stderr
    assert ["compute", "tpus", "tpu-vm", "create", "vm", *flags, *added, "--zone=zone-a", "--project=p"] in cloud.calls(
        "gcloud"
    )
    assert "already exists" in cloud.tpu("create", *flags, status=1).stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["delete", "--zone=z"], "name of one VM"),
        (["delete", "vm*", "--zone=z"], "name of one VM"),
        (["delete", "vm", "other", "--zone=z"], "does not take other"),
        (["delete", "vm"], "give a zone"),
        (["create", "vm", "--zone=z"], "needs --accelerator-type"),
        (["create", "vm", "--zone=z", "--accelerator-type=v9-8"], "Give --version"),
        (["run", "vm", "--zone=z", "--"], "needs the job's arguments"),
        (["run", "vm", "--zone=z", "--", "--config=demo"], "ABSENT"),
        (["resume", "vm", "--zone=z"], "no record"),
    ],
)
def test_bad_usage_changes_nothing(cloud, args, message):
    assert message in cloud.script("tpu.sh", *args, status=1).stderr
    assert {call[3] for call in cloud.calls("gcloud")} <= {"list"}


@pytest.mark.parametrize(("hosts", "distributed"), [(1, None), (2, "1")])
def test_arguments_reach_every_worker_whole(cloud, hosts, distributed):
    cloud.create(hosts=hosts)
    cloud.run(*AWKWARD, *BUCKET)
    assert cloud.calls("tsr") == [AWKWARD + BUCKET] * hosts
    assert cloud.calls("tsr", "distributed") == [distributed] * hosts
    assert [call[-1] for call in cloud.calls("uv") if call[0] == "pip"] == [".[tpu,gcs]"] * hosts
    cloud.tpu("delete")
    assert cloud.vms() == []


def test_upload_leaves_out_ignored_files(cloud):
    for name in ("runs/big", ".venv/python", "key.secret", "removed.py", "new config.py"):
        (cloud.checkout / name).parent.mkdir(exist_ok=True)
        (cloud.checkout / name).touch()
    cloud.git("add", "removed.py")
    (cloud.checkout / "removed.py").unlink()
    cloud.create()
    cloud.run(*BUCKET)
    assert {path.name for path in (cloud.home() / "tsr-code").iterdir()} == {".gitignore", "launch", "new config.py"}


@pytest.mark.parametrize(
    ("hosts", "args", "refused"),
    [
        (1, ["--config=demo"], "--workdir"),
        (1, ["--workdir=~/run"], "--workdir"),
        (1, ["--workdir=gs://b/r", "--workdir", "{root}/disk/run"], "--workdir"),
        (2, ["--workdir={root}/disk/run", BUCKET[1]], "--workdir"),
        (2, [BUCKET[0]], "--config.data.dir"),
    ],
)
def test_spot_and_multi_host_refuse_the_own_disk(cloud, hosts, args, refused):
    options = ["--spot"] if hosts == 1 else []
    cloud.create(*options, hosts=hosts)
    message = cloud.tpu("run", "--", *(arg.format(root=cloud.root) for arg in args), status=1).stderr
    assert f"error: {refused} " in message and "own disk" in message and "being billed" in message
    assert cloud.calls("uv") == []


def test_a_shared_file_system_is_accepted_and_outlives_the_vm(cloud):
    cloud.create("--spot", hosts=2)
    cloud.run(f"--workdir={cloud.root}/nfs/new/run", f"--config.data.dir={cloud.root}/nfs/prepared")
    cloud.tpu("delete")
    assert cloud.vms() == [] and (cloud.root / "nfs/new/run/checkpoint").exists()


def test_a_missing_corpus_is_refused(cloud):
    cloud.create()
    assert "corpus ~/videos is not on" in cloud.tpu("run", "--", "--config.data.source=~/videos", status=1).stderr


def test_logs_follow_the_job_and_give_its_status(cloud):
    cloud.create()
    cloud.tpu("run", "--", "--config.seconds=1.5", "--config.exit=3")
    done = cloud.tpu("logs", status=3)
    assert "epoch 1\nthe end\n" in done.stdout and "being billed" in done.stderr


def test_a_running_job_is_protected_until_stopped(cloud):
    cloud.create()
    job = [*BUCKET, "--config.seconds=50"]
    cloud.tpu("run", "--", *job)
    for command in (["run", "--", "--config=other"], ["resume"], ["delete"]):
        assert "a job is running" in cloud.tpu(*command, status=1).stderr
    assert "the job is running" in cloud.tpu("status").stdout
    assert "status 143" in cloud.tpu("stop").stdout
    cloud.tpu("resume")
    cloud.tpu("status")
    cloud.tpu("stop")
    assert cloud.calls("tsr") == [job, job]


def test_resume_recreates_a_preempted_vm_with_the_same_code_and_setup(cloud):
    cloud.create(name="vm-2")
    cloud.create("--spot", "--description=a b")
    (cloud.checkout / "mount.sh").write_text("mkdir -p ~/videos")
    job = [*AWKWARD, *BUCKET, "--config.data.source=~/videos"]
    cloud.run(*job, setup=["--setup=mount.sh"])
    (cloud.checkout / "mount.sh").unlink()
    cloud.set_state("PREEMPTED")
    assert "resume vm --zone=zone-a" in cloud.tpu("logs", status=1).stderr
    assert "not being billed" in cloud.tpu("resume", fail="create", status=1).stderr
    cloud.tpu("resume")
    cloud.tpu("logs")
    assert cloud.calls("tsr") == [job, job]
    assert (cloud.home() / "tsr-code/mount.sh").exists()
    _, first, *again = (call for call in cloud.calls("gcloud") if call[3] == "create")
    assert again == [first, first]
    assert [call[4] for call in cloud.calls("gcloud") if call[3] == "delete"] == ["vm"]


def test_resume_deletes_nothing_that_was_not_preempted(cloud):
    cloud.create("--spot")
    cloud.run(*BUCKET)
    cloud.tpu("resume", fail="list", status=1)
    cloud.set_state("REPAIRING")
    assert "REPAIRING" in cloud.tpu("resume", status=1).stderr
    assert "delete" not in [call[3] for call in cloud.calls("gcloud")]


@pytest.mark.parametrize(
    ("args", "result"), [(["--config=demo"], "results.json"), (["--workdir={root}/disk/a run"], "checkpoint")]
)
def test_delete_waits_for_a_current_copy_of_the_results(cloud, args, result):
    cloud.create(name="vm-2")
    cloud.create()
    for copy in (cloud.root / "first", cloud.root / "second copy"):
        cloud.run(*(arg.format(root=cloud.root) for arg in args))
        assert "only copy" in cloud.tpu("delete", status=1).stderr
        cloud.tpu("fetch", f"--to={copy}")
        assert len(list(copy.rglob(result))) == 1
    assert "already exists" in cloud.tpu("fetch", f"--to={copy}", status=1).stderr
    cloud.tpu("delete")
    assert cloud.vms() == ["vm-2"]
    assert "no record" in cloud.tpu("resume", status=1).stderr


def test_delete_finds_a_run_started_by_hand_on_any_worker(cloud):
    cloud.create(hosts=2)
    (cloud.home(1) / "mine").mkdir()
    (cloud.home(1) / "mine/run.json").touch()
    assert str(cloud.home(1) / "mine") in cloud.tpu("delete", status=1).stderr
    cloud.tpu("delete", "--force")
    assert cloud.vms() == []


@pytest.mark.parametrize(("state", "fail"), [("READY", "ssh"), ("READY", "scp"), ("READY", "list"), ("STOPPED", "")])
def test_delete_keeps_a_vm_that_it_cannot_check(cloud, state, fail):
    cloud.create()
    cloud.set_state(state)
    assert "billed" in cloud.tpu("delete", fail=fail, status=1).stderr
    assert cloud.vms() == ["vm"]


def test_a_failed_launch_says_what_is_left(cloud):
    billed = "vm is running in zone-a and being billed"
    assert "not being billed" in cloud.create(fail="create", status=1).stderr
    assert billed in cloud.create(hosts=2, fail="after create", status=1).stderr
    message = cloud.tpu("run", "--", *BUCKET, fail="uv", status=1).stderr
    assert billed in message and "delete vm --zone=zone-a" in message and "some workers" not in message
    message = cloud.tpu("run", "--", *BUCKET, fail="start on worker1", status=255).stderr
    assert billed in message and "running on some workers" in message
    assert "may still be billed" in cloud.tpu("run", "--", *BUCKET, fail="list", status=1).stderr
    assert cloud.vms() == ["vm"]


def test_dry_runs_print_the_commands_and_do_nothing(cloud):
    def snapshot():
        return {path: path.read_bytes() for path in (cloud.root / "home").rglob("*") if path.is_file()}

    cloud.create("--spot")
    cloud.run(*BUCKET)
    before = cloud.calls("gcloud"), snapshot()
    launch = "scp scp ssh ssh ssh"
    for command, args, verbs in [
        ("create", ["--accelerator-type=v6e-8"], "list create"),
        ("run", ["--", *BUCKET], f"list {launch}"),
        ("resume", [], f"list delete create list {launch}"),
        ("logs", [], "list scp ssh"),
        ("status", [], "list scp ssh"),
        ("stop", [], "list scp ssh"),
        ("fetch", ["--to=copy"], "list scp ssh scp ssh"),
        ("delete", [], "list scp ssh delete"),
    ]:
        lines = [shlex.split(line) for line in cloud.tpu(command, "--dry-run", *args).stdout.splitlines()]
        assert [line[4] for line in lines if line[0] == "gcloud"] == verbs.split()
    assert "own disk" in cloud.tpu("run", "--dry-run", "--", "--config=demo", status=1).stderr
    printed = shlex.split(cloud.tpu("run", "--dry-run", "--", *AWKWARD, name="unseen").stdout)
    assert shlex.split(printed[-2].removeprefix("--command="))[4:] == AWKWARD
    assert (cloud.calls("gcloud"), snapshot()) == before and not (cloud.checkout / "copy").exists()


def test_slurm_runs_one_task_for_each_gpu(cloud):
    args = ["--nodes=2", "--gpus-per-node=a100:4", "--cpus-per-task=6", "--comment=a b", "--", *AWKWARD, *BUCKET]
    printed = shlex.split(cloud.script("slurm.sh", "--dry-run", *args).stdout)
    assert cloud.calls("sbatch") == []
    cloud.script("slurm.sh", *args)
    assert cloud.calls("sbatch") == [printed[1:]]
    assert {"--ntasks-per-node=4", "--gres=gpu:a100:4", "--comment=a b", "--requeue"} <= set(printed)
    assert cloud.calls("srun")[0][0] == "--cpus-per-task=6"
    assert cloud.calls("tsr") == [AWKWARD + BUCKET]


def test_slurm_refuses_a_local_directory_only_on_several_nodes(cloud):
    assert "own disk" in cloud.script("slurm.sh", "--nodes=2", "--", "--config=demo", status=1).stderr
    assert cloud.calls("srun") == []
    cloud.script("slurm.sh", "--", "--config=demo", "--config.exit=143", status=143)


@pytest.mark.parametrize("args", [[], ["--config=demo"], ["--gpus-per-node=a100", "--", "--config=demo"]])
def test_slurm_bad_usage_submits_nothing(cloud, args):
    assert "error:" in cloud.script("slurm.sh", *args, status=1).stderr
    assert cloud.calls("sbatch") == []
