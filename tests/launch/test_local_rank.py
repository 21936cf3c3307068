import pytest

from ..support.jobs import run
from ..support.marks import torch_from
from ..support.processes import free_port, python, shimmed, succeeds

PARSE = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr")
{}
print(sorted(vars(parser.parse_args()).items()))
"""
UNDERSCORE = "parser.add_argument('--local_rank', type=int, default=-1)"
DASH = "parser.add_argument('--local-rank', type=int, default=-1)"
REQUIRED = "parser.add_argument('--local_rank', type=int, required=True)"
RANK_1 = "[('local_rank', 1), ('lr', None)]\n"


@pytest.mark.parametrize(
    "declaration, arguments, expected",
    [
        (UNDERSCORE, ["--local-rank=1"], RANK_1),
        (UNDERSCORE, ["--local-rank", "1"], RANK_1),
        (DASH, ["--local_rank=1"], RANK_1),
        (UNDERSCORE, [], RANK_1),
        (REQUIRED, [], RANK_1),
        (UNDERSCORE, ["--local-rank=1", "--local_rank", "7"], RANK_1.replace("1", "7")),
        ("", ["--local-rank=1", "--lr", "3"], "[('lr', '3')]\n"),
        (
            "parser.add_argument('data')",
            ["--local_rank", "1", "d"],
            "[('data', 'd'), ('lr', None)]\n",
        ),
        (
            "parser.add_subparsers().add_parser('fit')" + UNDERSCORE[6:],
            ["--local-rank=1", "fit"],
            RANK_1,
        ),
    ],
)
def test_gets_the_form_that_it_declared(script, declaration, arguments, expected):
    path = script(PARSE.format(declaration))
    assert python(path, *arguments, LOCAL_RANK=1).out != expected
    finished = succeeds(shimmed(path, *arguments, LOCAL_RANK=1))
    assert finished.out == expected
    assert "[ddp_compat local-rank]" in finished.err and "train.py:5" in finished.err


@pytest.mark.parametrize(
    "declaration, arguments, local_rank",
    [
        (UNDERSCORE, ["--local_rank=7"], 1),
        (UNDERSCORE, ["--local_r", "7"], 1),
        (UNDERSCORE, [], None),
        (UNDERSCORE.replace("-1", "__import__('os').environ['LOCAL_RANK']"), [], 1),
        ("print(parser.parse_known_args(['--local-rank=1']))", [], 1),
        ("parser.add_argument('rest', nargs='...')", ["run", "--local-rank=1"], 1),
        ("", ["--unknown"], 1),
        ("parser.parse_known_args = lambda *given: (argparse.Namespace(x=given), ())", [], 1),
    ],
)
def test_a_correct_script_is_left_alone(script, declaration, arguments, local_rank):
    path = script(PARSE.format(declaration))
    stock, ours = (start(path, *arguments, LOCAL_RANK=local_rank) for start in (python, shimmed))
    assert (ours.status, ours.out, ours.err) == (stock.status, stock.out, stock.err)


WORDS = """
import argparse, sys
def local_rank(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int, default=-1)
    parser.add_argument("--epochs")
    return parser.parse_args(words).local_rank
def left_by(*options):
    first = argparse.ArgumentParser()
    [first.add_argument(option) for option in options]
    return first.parse_known_args()[1]
def of_command(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs")
    parser.add_subparsers().add_parser("fit").add_argument("--local_rank", type=int, default=-1)
    return parser.parse_args(words).local_rank
"""


def test_only_words_from_the_command_line_get_it(script):
    table = {
        "local_rank(sys.argv[1:])": 1,
        "local_rank(['--epochs', '9'] + sys.argv[1:])": 1,
        "local_rank([word for word in sys.argv[1:] if word != '--debug'])": 1,
        "local_rank(left_by())": 1,
        "local_rank(left_by('--epochs'))": 1,
        "of_command(sys.argv[1:] + ['fit'])": 1,
        "local_rank([])": -1,
        "local_rank(['--epochs', '9'])": -1,
        "local_rank(['--epochs=9', '--epochs', sys.argv[2]])": -1,
        "of_command(['fit'])": -1,
    }
    path = script(WORDS + "\n".join(f"print({call})" for call in table))
    out = succeeds(shimmed(path, "--epochs", "30", LOCAL_RANK=1)).out
    assert dict(zip(table, map(int, out.split()))) == table


def test_filled_in_silence_if_a_module_of_the_script_reads_the_variable(script):
    script("import os\ndef local_rank():\n    return os.environ['LOCAL_RANK']", "helpers.py")
    finished = shimmed(script("import helpers" + PARSE.format(UNDERSCORE)), LOCAL_RANK=1)
    assert (finished.out, finished.err) == (RANK_1, "")


def test_a_flag_before_the_script_reaches_it(script):
    assert shimmed("--local-rank=1", script(PARSE.format(UNDERSCORE))).out == RANK_1


def test_import_after_argparse(script):
    source = PARSE.format("import ddp_compat\n" + UNDERSCORE)
    assert python(script(source), "--local-rank=1").out == RANK_1


@torch_from(1, 4)
def test_under_torch_distributed_launch(script):
    launch = [
        "-m",
        "torch.distributed.launch",
        "--nproc_per_node=2",
        f"--master_port={free_port()}",
    ]
    source = (
        PARSE.format(DASH).replace("print(", "print(end=str(").replace("items()))", "items())))")
    )
    finished = succeeds(python(*launch, "-m", "ddp_compat", script(source)))
    assert "('local_rank', 0)" in finished.out and "('local_rank', 1)" in finished.out


FAMILY = """
import argparse, multiprocessing, os, subprocess, sys
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
parser.add_argument("role")
options = parser.parse_args()

def show(role):
    print(role, options.local_rank, flush=True)

if __name__ == "__main__":
    show(options.role)
    for method in {"spawn", "forkserver", "fork"} & set(multiprocessing.get_all_start_methods()):
        worker = multiprocessing.get_context(method).Process(target=show, args=[options.role + "s"])
        worker.start(), worker.join()
    if options.role == "rank":
        subprocess.check_call([sys.executable, __file__, "helper"])
        launched = dict(os.environ, LOCAL_RANK="2")
        subprocess.check_call([sys.executable, __file__, "sibling"], env=launched)
"""
WRAPPER = """
import argparse, subprocess, sys
_, command = argparse.ArgumentParser().parse_known_args()
subprocess.check_call([sys.executable, *command])
"""


def test_only_a_rank_and_its_workers_get_the_local_rank(script):
    finished = shimmed(script(WRAPPER, "wrapper.py"), script(FAMILY), "rank", LOCAL_RANK=1)
    assert set(succeeds(finished).out.splitlines()) == {
        *("rank 1", "ranks 1"),
        *("helper -1", "helpers -1"),
        *("sibling 2", "siblings 2"),
    }


def start_a_helper(path):
    import subprocess
    import sys

    return subprocess.check_output([sys.executable, path], universal_newlines=True)


def test_a_rank_with_no_parser_is_known_by_its_process_group(script):
    path = script("import ddp_compat" + PARSE.format(UNDERSCORE))
    outcome = run(start_a_helper, path, ranks=1, LOCAL_RANK=1)
    assert outcome.results == [RANK_1.replace("1", "-1")] and outcome.messages == []


def test_a_local_rank_that_is_no_number(script):
    finished = succeeds(shimmed(script(PARSE.format(UNDERSCORE)), LOCAL_RANK="$SLURM_LOCALID"))
    assert "LOCAL_RANK is '$SLURM_LOCALID'" in finished.err and "-1" in finished.out
