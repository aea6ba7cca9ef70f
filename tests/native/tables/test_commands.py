"""`headrace show` and `headrace export`, on a deployment and on its checkpoint."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet
import pytest
import torch

import headrace
from headrace._commands.conditions import parse_conditions
from support.deployments import MIB
from support.processes import run_command
from support.waiting import PATIENCE

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
HOSTILE = "\x1b[2J\x07\x9b\u202e\x7f\rend"


@pytest.fixture(params=["deployment", "checkpoint"])
def source(request, client, address, tmp_path):
    """Call it once the rows are there."""

    def arguments():
        if request.param == "deployment":
            return "--address", address
        client.save_checkpoint(tmp_path / "saved")
        return "--checkpoint", str(tmp_path / "saved")

    return arguments


def succeed(*arguments):
    done = run_command(*map(str, arguments))
    assert done.returncode == 0, done.stderr
    return done.stdout


def fail(*arguments):
    done = run_command(*map(str, arguments))
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False), done.stderr
    return done.stderr


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def fill(partition):
    columns = {"ids": [torch.arange(n + 1) for n in range(4)], "text": ["one\ntwo", "b", "c", "d" * 1000]}
    partition.put(columns, [*"abcd"], groups=["g"] * 4, tags=[{"step": n} for n in range(4)])
    partition.put({"reward": torch.tensor([0.5, float("nan")]).bfloat16()}, ["a", "c"])
    partition.append({"turns": ["so far"]}, ["b"])
    partition.take("update", ["ids"], 3).acknowledge()


def test_show_has_the_fields_the_tasks_and_some_rows(partition, source):
    fill(partition)
    where = source()
    assert succeed("show", "train", *where, "--rows", "1").splitlines() == [
        'partition "train": 4 rows',
        '  field "ids": 4 rows, 80 B, int64 tensor [1 to 4]',
        '  field "reward": 2 rows, 4 B, bfloat16 tensor',
        '  field "text": 4 rows, 1009 B, text',
        '  field "turns": 1 rows (1 unfinished), 6 B, text',
        '  task "update": 3 acknowledged, 0 leased, 0 set aside',
        "",
        'row "a", group "g", tag {"step": 0}',
        '  "ids": int64[1] [0]',
        '  "reward": 0.5',
        '  "text": "one\\ntwo"',
    ]
    report = json.loads(succeed("show", "train", *where, "--json", "--where", "step>=2", "--fields", "ids"))
    types = [{"type": "int64 tensor", "shape": [[3, 4]]}]
    assert (report["rows"], report["fields"]) == (2, {"ids": {"rows": 2, "unfinished": 0, "bytes": 56, "types": types}})
    assert [row["data"] for row in report["oldest"]] == [{"ids": [0, 1, 2]}, {"ids": [0, 1, 2, 3]}]
    assert "d" * 200 not in succeed("show", "train", *where, "--rows", "9")
    assert "d" * 1000 in succeed("show", "train", *where, "--key", "d")
    assert "\n    | one\n    | two\n" in succeed("show", "train", *where, "--key", "a")
    assert json.loads(succeed("show", "train", *where, "--key", "b", "--json"))["data"]["turns"] == "so far"


def test_both_formats_have_the_rows_in_order_with_nulls(partition, source, tmp_path):
    fill(partition)
    where = (*source(), "--where", "step<3", "--fields", "reward, ids")
    parquet, text = tmp_path / "ré sult.PARQUET", tmp_path / "rows.jsonl"
    assert "wrote 3 rows" in succeed("export", "train", parquet, *where)
    assert json.loads(succeed("export", "train", text, *where, "--json"))["rows"] == 3
    expected = [
        {"_key": key, "_group": "g", "_tag": {"step": n}, "reward": reward, "ids": [*range(n + 1)]}
        for n, (key, reward) in enumerate(zip("abc", [0.5, None, float("nan")], strict=True))
    ]
    assert repr(pyarrow.parquet.read_table(parquet).to_pylist()) == repr(lines(text)) == repr(expected)
    assert repr(duckdb.sql(f"select reward from '{text}'").fetchall()) == "[(0.5,), (None,), (nan,)]"
    succeed("export", "train", parquet, *source(), "--where", "step>9")
    assert pyarrow.parquet.read_table(parquet).shape == (0, 3)


def test_types_that_change_late_and_large_shared_cells_are_exported_whole(client, partition, source, tmp_path):
    image = torch.randint(9, (3, 420, 420))
    client.partition("prompts").put({"image": [image]}, ["p"])
    partition.put({"x": [1, 2], "y": ["a", "b"]}, ["a", "b"], tags={"n": 1})
    partition.link(["a", "b"], ["image"], to="p", partition="prompts")
    partition.put({"x": [0.5], "y": [[1]], "z": [b"\0"]}, tags={"late": True})
    where = source()
    succeed("export", "train", tmp_path / "rows.parquet", *where)
    table = pyarrow.parquet.read_table(tmp_path / "rows.parquet")
    assert table.select(["_tag", "x", "y", "z"]).to_pydict() == {
        "_tag": [{"n": 1, "late": None}] * 2 + [{"n": None, "late": True}],
        "x": [1, 2, 0.5],
        "y": ['"a"', '"b"', "[1]"],
        "z": [None, None, b"\0"],
    }
    assert table["image"][1].as_py() == image.tolist()
    succeed("export", "train", tmp_path / "rows.jsonl", *where, "--where", "n=1", "--fields", "image")
    assert [row["image"] == image.tolist() for row in lines(tmp_path / "rows.jsonl")] == [True, True]


def test_a_large_tensor_inside_a_container_is_written_in_parts(partition, address, tmp_path):
    pixels = torch.arange(140_000).view(2, -1)
    partition.put({"x": [{1: "a", "images": [None, pixels]}]})
    succeed("export", "train", tmp_path / "rows.jsonl", "--address", address)
    assert lines(tmp_path / "rows.jsonl")[0]["x"] == {"1": "a", "images": [None, pixels.tolist()]}


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_code_runs_and_no_text_steers_the_terminal(client, source, tmp_path):
    bomb, partition = Touching(tmp_path / "ran"), client.partition(HOSTILE)
    columns = {
        "x": [bomb],
        "in": [[bomb, torch.ones(1)]],
        HOSTILE: [f"{HOSTILE}\n{HOSTILE}"],
        "chat": [[{HOSTILE: HOSTILE}]],
    }
    partition.put(columns, [HOSTILE], groups=[HOSTILE])
    partition.take(HOSTILE, [HOSTILE], 1).acknowledge()
    partition.put(keys=[HOSTILE], tags={HOSTILE: bomb})
    where, file = source(), tmp_path / f"{HOSTILE}.jsonl"
    shown = [succeed("show", HOSTILE, *where, *more) for more in [(), ("--json",), ("--key", HOSTILE)]]
    assert all("open, " in it for it in shown)
    shown += [succeed("export", HOSTILE, file, *where), file.read_text(), fail("show", "other", *where)]
    succeed("export", HOSTILE, tmp_path / "rows.parquet", *where)
    assert all(line.isprintable() for text in shown for line in text.split("\n"))
    assert (lines(file)[0][HOSTILE], bomb.path.exists()) == (f"{HOSTILE}\n{HOSTILE}", False)


def test_errors_name_their_cause_and_leave_an_earlier_file(partition, source, tmp_path):
    fill(partition)
    partition.put({"_tag": [1]}, ["a"])
    where, folder = source(), tmp_path / "out"
    folder.mkdir()
    (file := folder / "rows.jsonl").write_text("earlier")
    assert "no partition 'trian'; there are: 'train'" in fail("export", "trian", file, *where)
    assert "has no field 'idz'; there are: " in fail("export", "train", file, *where, "--fields", "idz")
    assert "'_tag' is not for a field" in fail("export", "train", file, *where)
    assert "must end in .parquet or .jsonl" in fail("export", "train", folder / "rows.csv", *where)
    assert "No such file" in fail("export", "train", folder / "absent" / "rows.jsonl", *where)
    assert "no row's tag has 'reward'; 'reward' is a field" in fail(
        "export", "train", file, *where, "--where", "reward>0"
    )
    assert "no row's tag has 'setp'" in fail("show", "train", *where, "--where", "step>0, setp!=1")
    assert "has no key 'z'" in fail("show", "train", *where, "--key", "z")
    assert "so that the shell leaves > and < alone" in fail("show", "train", *where, "--where", "step")
    assert ([*folder.iterdir()], file.read_text()) == ([file], "earlier")


def test_only_parquet_needs_another_package(partition, address, tmp_path):
    fill(partition)
    without = "import sys; sys.modules.update(pyarrow=None, numpy=None, torch=None)"
    script = f"{without}; from headrace.__main__ import main; main()"

    def run(*arguments):
        command = [sys.executable, "-c", script, *arguments, "--address", address]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=tmp_path)

    assert (run("show", "train").returncode, run("export", "train", "rows.jsonl").returncode) == (0, 0)
    assert "pip install 'headrace[arrow]'" in run("export", "train", "rows.parquet").stderr


@pytest.mark.parametrize("saved", sorted(CHECKPOINTS.glob("version*/*.headrace")), ids=lambda it: it.stem)
def test_stored_checkpoints_export_what_a_deployment_that_has_loaded_them_does(client, address, tmp_path, saved):
    folder = tmp_path / "step_1"
    (folder / "simple_storage").mkdir(parents=True)
    shutil.copy(saved, folder / "simple_storage" / "checkpoint.headrace")
    client.load_checkpoint(saved)
    assert client.partitions()
    for name in client.partitions():
        succeed("export", name, live := tmp_path / "live.jsonl", "--address", address)
        succeed("export", name, stored := tmp_path / "stored.jsonl", "--checkpoint", folder)
        assert [sorted(map(repr, row.items())) for row in lines(stored)] == [
            sorted(map(repr, row.items())) for row in lines(live)
        ]


def test_a_checkpoints_chunks_are_merged_into_the_order_of_arrival(client, partition, tmp_path):
    keys = [*map(str, range(90))]
    partition.put({"x": [bytes([n]) * MIB for n in range(90)], "n": torch.arange(90)}, keys)
    partition.put({"even": [1] * 45}, keys[::2])
    partition.put({"third": [1] * 30}, keys[::3])
    client.save_checkpoint(saved := tmp_path / "saved")
    succeed("export", "train", tmp_path / "rows.parquet", "--checkpoint", saved)
    table = pyarrow.parquet.read_table(tmp_path / "rows.parquet")
    assert (table["_key"].to_pylist(), table["x"].to_pylist() == [bytes([n]) * MIB for n in range(90)]) == (keys, True)


def test_damage_anywhere_in_a_checkpoint_is_an_error(client, partition, tmp_path):
    partition.put({"x": ["some text"]}, ["k"])
    client.save_checkpoint(saved := tmp_path / "saved")
    whole = saved.read_bytes()

    def read(content):
        saved.write_bytes(content)
        return headrace._native.Saved(saved, "train").read(headrace._native.Scan("train", None, None, 9))

    assert len(read(whole)) == 1
    for at in range(len(whole)):
        for content in whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]:
            with pytest.raises(headrace.CorruptDataError):
                read(content)
    assert "is a folder, and has no simple_storage" in fail("show", "train", "--checkpoint", tmp_path)


@pytest.mark.parametrize(
    ("texts", "where"),
    [
        (["step>=2", " step < 5.5 "], {"step": {">=": 2, "<": 5.5}}),
        (
            ["a=openai/gsm8k AND b != 'x and y',c==True"],
            {"a": {"==": "openai/gsm8k"}, "b": {"!=": "x and y"}, "c": {"==": True}},
        ),
        (['"a b"==“2” && id==007\r\n'], {"a b": {"==": "2"}, "id": {"==": "007"}}),
        (["a in [1, 'b,c', null] and a not  in (-1e3,)"], {"a": {"in": [1, "b,c", None], "not in": [-1000.0]}}),
    ],
)
def test_conditions_are_read_as_people_type_them(texts, where):
    assert repr(parse_conditions(texts)) == repr(where)


@pytest.mark.parametrize(
    "text", ["", "a", "a>", "a=>2", "a==1 or b==2", "1<a<3", "a==two words", "a==1 and", "a!=1,a!=2", "a>1,5"]
)
def test_an_unclear_condition_is_refused(text):
    with pytest.raises(headrace.InvalidInputError, match="--where"):
        parse_conditions([text])
