"""`tazza list` and `tazza run`."""

import json
import re
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.processes import python
from tazza_bench.cli import main
from tazza_bench.scenarios import SCENARIOS

TINY = {
    "net_construct": "--iterations 1",
    "lstm": "--hidden_dim 8 --input_dim 3 --batch_size 2 --seq_length 4 --data_size 80",
    "embedding": "--embedding_size 6 --batch_size 2 --seq_length 3 --data_size 10",
    "fc": "--layer 1 --node 8 --train_steps 3",
    "dispatch": "--operators 3 --steps 2",
}
CAFFE2_DEFAULTS = {
    "net_construct": {"num_gpus": 1},
    "lstm": {
        "hidden_dim": 800,
        "input_dim": 40,
        "num_layers": 1,
        "batch_size": 128,
        "seq_length": 20,
        "data_size": 1_000_000,
        "iters_to_report": 20,
        "implementation": "own",
        "fixed_shape": False,
        "forward_only": False,
        "memory_optimization": False,
        "rnn_executor": False,
        "rnn_executor_num_threads": None,
        "rnn_executor_max_cuda_streams": None,
    },
    "embedding": {
        "implementation": "sinusoid",
        "embedding_size": 512,
        "batch_size": 16,
        "seq_length": 128,
        "data_size": 10_000,
        "iters_to_report": 20,
    },
    "fc": {
        "layer": 8,
        "node": 128,
        "batch_size": 1,
        "mode": "train",
        "optimizer": "sgd",
        "train_steps": 100,
        "warmup_steps": 1,
        "proto_type": "serial",
        "intra_threads": 0,
        "async_threads": 0,
        "profile": False,
    },
}


@pytest.fixture
def tazza(capsys):
    def call(line, *more):
        try:
            code = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("name", CAFFE2_DEFAULTS)
def test_caffe2s_flags_keep_their_defaults(name):
    assert {flag.name: flag.default for flag in SCENARIOS[name].flags()}.items() >= CAFFE2_DEFAULTS[name].items()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("name", "steps", "unit"),
    [
        ("net_construct", 1, "seconds"),
        ("lstm", 3, "entries/s"),
        ("embedding", 4, "embeddings/s"),
        ("fc", 3, "TFLOPS"),
        ("dispatch", 2, "operators/s"),
    ],
)
def test_run_prints_the_scripts_metric_and_writes_json(name, steps, unit, backend, tazza, tmp_path):
    code, out, _ = tazza(f"run {name} {TINY[name]} --backend {backend} --json", tmp_path / "a result.json")
    result = json.loads((tmp_path / "a result.json").read_text())
    assert code == 0
    assert re.fullmatch(rf"Over all {steps} step\(s\): [\d.,e+-]+ {unit}", out.splitlines()[-1])
    assert [path.name for path in tmp_path.iterdir()] == ["a result.json"]
    assert result.items() >= {"format": 1, "scenario": name, "backend": backend, "device": "cpu", "threads": 1}.items()
    assert result["items_per_second"] == pytest.approx(result["items"] / result["median_seconds"])
    assert result["peak_bytes"] > 0
    assert (result["flops"] > 0) == (name in ("lstm", "fc"))
    assert result["machine"]["cores"] >= 1


def test_progress_comes_at_the_asked_interval_and_hyphens_spell_flags_too(tazza):
    _, out, _ = tazza(f"run embedding {TINY['embedding']} --iters-to-report 2")
    assert re.findall(r"step (\d) of 4", out) == ["2", "4"]


@pytest.mark.parametrize(
    ("flags", "profiled"), [("--profile", True), ("--profile False", False), ("--proto_type prof_dag", True)]
)
def test_profile_means_what_it_says(flags, profiled, tazza):
    code, out, _ = tazza(f"run fc {TINY['fc']} {flags}")
    assert (code, "fc1 (backward)" in out) == (0, profiled)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("lstm", "--rnn_executor_max_cuda_streams 2"),
        ("lstm", "--rnn_executor_max_cuda_streams 2 --rnn_executor"),
        ("lstm", "--rnn_executor_num_threads 2"),
        ("lstm", "--memory_optimization --forward_only"),
        ("fc", "--use_nvtx"),
        ("fc", "--no_cuda_graph"),
        ("fc", "--cold_cache"),
        ("fc", "--intra_threads 2"),
        ("fc", "--stepsize 3 --schedule inv"),
        ("fc", "--optimizer adam --mode inference"),
        ("fc", "--gamma 0.5 --optimizer adam"),
        ("fc", "--async_threads 2 --intra_threads 1 --proto_type dag"),
        ("dispatch", "--threads 1 --net_type pool --num_workers 2"),
        ("net_construct", "--threads 2"),
    ],
)
def test_a_flag_without_effect_says_so(name, flags, tazza):
    code, _, err = tazza(f"run {name} {TINY[name]} {flags}")
    assert code == 0
    assert f"note: {flags.split()[0]}" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("run gru", "no scenario 'gru'"),
        ("list gru", "no scenario 'gru'"),
        ("run lstm --hidden 8", "unrecognized arguments"),
        ("run lstm --hidden_dim many", "invalid int value"),
        ("run lstm --hidden_dim 0", "--hidden_dim must be between 1 and"),
        ("run lstm --implementation fast", "choose from own, static, static_dag, fused, cudnn"),
        ("run lstm --implementation static", "add --fixed_shape"),
        ("run lstm --implementation static_dag", "add --fixed_shape"),
        ("run lstm --fixed_shape maybe", "expected true or false"),
        ("run lstm --data_size 100", "use at least 5,120"),
        ("run lstm --gpu --backend cpu", "the cpu backend cannot run on 'cuda'"),
        ("run lstm --gpu --device MKL", "--gpu contradicts --device MKL"),
        ("run fc --device tpu", "unknown device 'tpu'"),
        ("run fc --precision half", "unknown precision 'half'"),
        ("run fc --precision bfloat16", "use --backend pytorch"),
        ("run lstm --seq_length 19999 --data_size 999999999", "past the limit of 20,000"),
        ("run lstm --seq_length 5000 --implementation static --fixed_shape --batch_size 1", "limit of 4,000"),
        ("run lstm --hidden_dim 2000000", "GB of memory"),
        ("run embedding --data_size 16", "use at least 32"),
        ("run embedding --seq_length 2000000000 --batch_size 4000", "GB of memory"),
        ("run fc --node 2000000000", "GB of memory"),
        ("run fc --schedule step", "add --stepsize"),
        ("run fc --learning_rate nan", "--learning_rate must be between"),
        ("run fc --threads 0", "threads must be between"),
        ("run fc --backend torch", "unknown backend 'torch'"),
        ("run net_construct --num_gpus 100000", "between 1 and 256"),
        ("run fc --json .", "is a folder"),
        ("run fc --json no/such/folder.json", "folder is missing"),
    ],
)
def test_bad_input_is_refused_briefly_before_any_step(line, message, tazza):
    code, out, err = tazza(line)
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 2


WORDS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "",
    "x",
    "1e3",
    "0.5",
    "inf",
    "true",
    "\N{SNOWMAN}",
    str(2**63),
    "pool",
    "step",
    "fused",
    "table",
]


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(name=st.sampled_from(["lstm", "embedding", "fc", "dispatch"]), data=st.data())
def test_any_flags_give_a_result_or_a_short_refusal(name, data, tazza):
    flags = [f"--{flag.name}" for flag in SCENARIOS[name].flags() if flag.name not in ("data_size", "learning_rate")]
    pairs = data.draw(st.lists(st.tuples(st.sampled_from([*flags, "--threads"]), st.sampled_from(WORDS)), max_size=3))
    code, out, err = tazza(f"run {name} {TINY[name]}", *[word for pair in pairs for word in pair])
    assert (code == 0 and "was checked" in out) or (code == 2 and len(err.splitlines()) <= 2)


def test_copied_sinusoids_are_declared(tazza):
    _, out, err = tazza(f"run embedding {TINY['embedding']}")
    assert "sinusoid-tiled" in out
    assert "1 embedding in 2 is computed" in err


@pytest.mark.parametrize("flags", ["--loss euclidean --learning_rate 1", "--optimizer rms --learning_rate 0.1"])
def test_a_diverged_run_is_broken_and_leaves_an_older_result_alone(flags, tazza, tmp_path):
    (path := tmp_path / "result.json").write_text("older")
    code, out, err = tazza(f"run fc {flags} --json", path)
    assert (code, path.read_text()) == (3, "older")
    assert "diverged" in err
    assert "TFLOPS" not in out


def test_list_shows_every_flag_and_case(tazza):
    code, out, _ = tazza("list --size nightly")
    assert code == 0
    for kind in SCENARIOS.values():
        assert all(f"--{flag.name} " in out for flag in kind.flags())
        assert all(f"    {case.case_name}\n" in out for case in kind.cases("nightly"))
        helped, listed = (tazza(command.format(kind.name))[1] for command in ("run {} --help", "list {}"))
        taken, shown = (set(re.findall(r"^ +(--[\w-]+)", each, re.MULTILINE)) for each in (helped, listed))
        assert taken - shown == {"--json"}


def test_listing_imports_nothing_heavy():
    code = "import sys, tazza_bench.cli as c; c.main(['list']); sys.exit(len({'numpy', 'pytest'} & set(sys.modules)))"
    assert python("-c", code).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), [("interrupt", 130), ("close", 141)])
def test_an_interrupt_or_a_closed_pipe_ends_a_threaded_run_cleanly(ending, code):
    flags = ["run", "lstm", "--hidden_dim", "32", "--rnn_executor", "--data_size", "999999999999"]
    command = [sys.executable, "-m", "tazza_bench", *flags]

    def allow_interrupts():  # a background job inherits "ignore"
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=allow_interrupts
    ) as child:
        try:
            next(line for line in child.stdout if "step" in line)
            child.send_signal(signal.SIGINT) if ending == "interrupt" else child.stdout.close()
            assert child.wait(60) == code
            assert "Traceback" not in child.stderr.read()
        finally:
            child.kill()
