"""The methods, their errors, and Ctrl-C."""

import dataclasses
import json
import pickle
import signal
import sqlite3
import subprocess
import sys
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import annals

REPOSITORY = Path(__file__).parents[2]


def cities(*names):
    return pa.table({"id": range(-1, len(names) - 1), "city": names})


@pytest.fixture
def shop(project):
    project.load("t", cities("Oslo", "Rome", "Lima"), key=["id"], as_of=date(2024, 3, 1))
    project.load("t", cities("Bern", "Rome"), as_of=datetime(2024, 3, 2, 1, tzinfo=timezone(timedelta(hours=1))))
    return project


def test_reading(shop):
    assert shop.show("t", as_of="2024-03-01", where="id <> 0")["city"].to_pylist() == ["Oslo", "Lima"]
    assert shop.history("t", -1)["valid_from"].to_pylist()[1] == datetime(2024, 3, 2, tzinfo=timezone.utc)
    assert shop.changes("t")["city"].to_pylist() == ["Bern", "Lima"]
    assert shop.changes("t", from_="2024-03-01", to="2024-03-01 12:00").num_rows == 0
    assert shop.sql("-- a comment\nSELECT count(*) AS n FROM t").to_pylist() == [{"n": 4}]
    assert shop.show("t", where="false").column_names == ["id", "city"]
    assert shop.status()["table"].to_pylist() == ["t"]


def test_undo(shop):
    assert shop.undo(2, dry_run=True)[0].status == "dry-run"
    assert shop.undo(2)[0].status == "loaded"
    assert shop.show("t").equals(cities("Oslo", "Rome", "Lima"))


def test_files_and_flags(project):
    files = [Path("-2024-03-01.csv"), Path("a 2024-03-02.csv")]
    for day, file in enumerate(files):
        file.write_text(f"a,b,zip,note\n1,2,12{day},x\n")
    runs = project.load("t", files, key=["a", "b"], types={"zip": "text"}, ignore=["note"], replace=False)
    assert [(run.run, run.inserted, run.updated, run.as_of.day) for run in runs] == [(1, 1, 0, 1), (2, 0, 1, 2)]
    assert project.show("t").to_pylist() == [{"a": 1, "b": 2, "zip": "121"}]
    assert project.load("t", str(files[1]))[0].status == "skipped"


def test_a_run_reports_every_table_though_one_fails(tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as shop:
        shop.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
    (tmp_path / "my.toml").write_text("[sources.shop]\nurl = 'sqlite:shop.db'\n[tables.gone]\n[tables.t]")
    project = annals.open(config=tmp_path / "my.toml")
    assert project.run("t")[0].inserted == 1
    with pytest.raises(annals.Failed, match="no table") as raised:
        project.run(full=True)
    assert [run.status for run in pickle.loads(pickle.dumps(raised.value)).reports] == ["failed", "loaded"]


def test_a_project_stays_where_it_was_opened(shop, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert shop.show("t").num_rows == 2


def test_a_refusal_has_its_hint_and_report(shop):
    with pytest.raises(annals.Refused) as raised:
        shop.load("t", cities("Oslo").slice(0, 0))
    assert "--allow-mass-delete" in raised.value.hint and raised.value.hint in str(raised.value)
    assert (raised.value.exit_code, raised.value.reports[0].status) == (3, "refused")
    assert shop.load("t", cities("Oslo").slice(0, 0), allow_mass_delete=True)[0].deleted == 2


def test_wrong_usage(shop):
    with pytest.raises(annals.UsageError, match="no table"):
        shop.show("u")
    # More than a pipe holds, which the command never reads.
    with pytest.raises(annals.UsageError, match="--colour"):
        shop.load("t", pa.table({"id": range(100_000)}), colour="red")


def test_a_connection_in_this_process_is_respected(shop):
    with duckdb.connect("warehouse.duckdb"), pytest.raises(annals.Busy):
        annals.open(warehouse="warehouse.duckdb", wait=0).load("t", cities("Oslo", "Rome"))


def test_warnings_point_at_the_call(shop):
    with pytest.warns(annals.AnnalsWarning, match="zip") as caught:
        shop.load("t", cities("Bern", "Rome").append_column("zip", [["1", "2"]]))
    assert caught[0].filename == __file__


def test_ctrl_c_ends_the_command(shop):
    script = """
import annals, pyarrow as pa, time
rows = pa.table({"id": range(100_000)})
def batches():
    yield from rows.to_batches()
    print(flush=True)
    time.sleep(600)
annals.open().load("t", pa.RecordBatchReader.from_batches(rows.schema, batches()))
"""
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, preexec_fn=default) as python:
        python.stdout.readline()
        (command,) = subprocess.check_output(["pgrep", "-P", str(python.pid)], text=True).split()
        python.send_signal(signal.SIGINT)
    assert python.returncode == -signal.SIGINT
    assert subprocess.run(["ps", "-p", command], capture_output=True).returncode == 1
    assert shop.show("t").equals(cities("Bern", "Rome"))


def test_a_report_has_the_fields_of_the_schema():
    schema = json.loads((REPOSITORY / "schemas/runs.schema.json").read_text())["$defs"]["RunReport"]
    assert {field.name for field in dataclasses.fields(annals.RunReport)} == set(schema["properties"])


def test_the_manuals_example_prints_what_it_shows(project, capsys):
    blocks = (REPOSITORY / "docs/python.md").read_text().split("```")[1::2]
    exec("".join(block.removeprefix("python") for block in blocks if block.startswith("python\n")), {})
    assert capsys.readouterr().out == "".join(block[len("text\n") :] for block in blocks if block.startswith("text\n"))
