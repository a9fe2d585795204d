"""Whatever a person does to a run, no decision is lost, moved or invented.

Beside the real run stands a plain model of what the person meant. Each value that they type is new,
so it is known wherever it turns up.
"""

import contextlib
import copy
import itertools
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

import mlxq
from benchmarks.fake_runner import FakeRunner
from mlxq_api.runners import Where
from mlxq_bulk.database.database import Database
from mlxq_bulk.outputs import tables
from tests.bulk.tables import read, save
from tests.bulk.test_resume import Killed

ITEMS = ["pen", "ink", "ink"]
PLACES = st.integers(0, 99)
INPUTS = st.dictionaries(
    st.sampled_from("123"),
    st.tuples(st.sampled_from(["Ash", "Ash", "Elm"]), st.sampled_from(["open", "open", "paid"])),
    min_size=1,
)


@dataclass
class Meant:
    """What the person has decided about one row with one text."""

    shop: str | None = None
    approved: str | None = None
    """The model's shop, as it was when they approved it."""
    items: dict = field(default_factory=lambda: dict(enumerate(ITEMS)))
    """The items' names, each under a token that the person knows it by."""


@dataclass
class Copy:
    """A table that is open in a spreadsheet."""

    lines: list
    """Each is a line's cells, with its row and its item's token."""
    untaken: dict = field(default_factory=dict)
    """The edits that no run has seen, by their cell."""


class Person(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = contextlib.ExitStack()
        self.folder = Path(tempfile.mkdtemp())
        self.stack.callback(shutil.rmtree, self.folder)
        self.runner = runner = FakeRunner()
        runner.answer = lambda job: {
            "shop": job.prompt + "!" * (runner.name == "large"),
            "items": [{"name": name, "qty": 1} for name in ITEMS],
        }
        self.stack.enter_context(
            mock.patch.object(Where, "open", return_value=contextlib.nullcontext(runner))
        )
        self.words = (f"typed{n}" for n in itertools.count())
        self.meant, self.copies, self.backups = {}, [], []
        self.saved, self.prompt = None, "A"

    def teardown(self):
        self.stack.close()

    @initialize(suffix=st.sampled_from([".csv", ".xlsx"]), has_key=st.booleans(), rows=INPUTS)
    def start(self, suffix, has_key, rows):
        self.path, self.has_key = self.folder / f"out{suffix}", has_key
        self.write_input(rows)
        asked = {
            "schema": "shop, items:{name, qty:int}[]",
            "explode": "items",
            "prompt": "A {text}",
        }
        mlxq.extract(self.folder / "in.csv", self.path, key="id" if has_key else None, **asked)
        self.check()

    def write_input(self, rows):
        self.rows = [(name, *cells) for name, cells in rows.items()]
        lines = ["id,text,state", *map(",".join, self.rows)]
        (self.folder / "in.csv").write_text("\n".join(lines))

    def of(self, row):
        """Without a key, a row whose other cells change is another row."""
        return self.meant.setdefault(row[:2] if self.has_key else row, Meant())

    def pick(self, which, place):
        """Save an open table, and return it with one of its lines."""
        self.saved = table = self.copies[-1 - which % len(self.copies)]
        return table, table.lines[place % len(table.lines)]

    def write(self):
        save(self.path, [cells for cells, _, _ in self.saved.lines])

    @rule(which=PLACES, place=PLACES)
    def correct_the_shop(self, which, place):
        table, (_, row, _) = self.pick(which, place)
        word = next(self.words)
        for cells in (cells for cells, own, _ in table.lines if own == row):
            cells["shop"] = word
        table.untaken[row, "shop"] = lambda: setattr(self.of(row), "shop", word)
        self.write()

    @rule(which=PLACES, place=PLACES)
    def correct_an_item(self, which, place):
        table, (cells, row, token) = self.pick(which, place)
        if token is not None and not isinstance(token, str):
            word = cells["items.name"] = next(self.words)
            table.untaken[row, token] = lambda: self.of(row).items.update({token: word})
        self.write()

    @rule(which=PLACES, place=PLACES)
    def delete_an_item(self, which, place):
        table, line = self.pick(which, place)
        _, row, token = line
        has_copies = any(isinstance(t, str) for _, own, t in table.lines if own == row)
        if sum(own == row for _, own, _ in table.lines) > 1 and not has_copies:
            table.lines = [each for each in table.lines if each is not line]
            table.untaken[row, token] = lambda: self.of(row).items.pop(token, None)
        self.write()

    @rule(which=PLACES, place=PLACES)
    def add_an_item(self, which, place):
        table, (cells, row, token) = self.pick(which, place)
        if token is not None:
            word = next(self.words)
            new = cells | {"items.name": word, "items.qty": int(word[5:]) + 2, "mlxq_id": None}
            table.lines.append((new | {"item": None}, row, word))
            table.untaken[row, word] = lambda: self.of(row).items.update({(word,): word})
        self.write()

    @rule(which=PLACES, place=PLACES)
    def approve_or_take_back(self, which, place):
        table, (cells, row, _) = self.pick(which, place)
        if not cells.get("touched"):
            mark, shown = None if cells["approved"] else "ok", cells["model's"]
            for own in (own for own, other, _ in table.lines if other == row):
                own |= {"approved": mark, "touched": True}
            table.untaken[row, "approved"] = lambda: setattr(
                self.of(row), "approved", mark and shown
            )
        self.write()

    @rule(which=PLACES, order=st.randoms(use_true_random=False))
    def sort(self, which, order):
        order.shuffle(self.pick(which, 0)[0].lines)
        self.write()

    @rule(which=PLACES)
    def restore_a_backup(self, which):
        self.saved = None
        self.path.write_bytes(self.backups[which % len(self.backups)])

    @rule(rows=INPUTS)
    def change_the_input(self, rows):
        self.write_input(rows)
        self.run(mlxq.update)

    @rule(prompt=st.sampled_from("ABC"))
    def update(self, prompt):
        self.prompt = prompt
        self.run(mlxq.update, prompt=f"{prompt} {{text}}")

    @rule()
    def redo(self):
        self.runner.name = "large"
        self.run(mlxq.update, redo="shop!=nothing")
        self.runner.name = "fake"

    @rule()
    def export(self):
        self.run(mlxq.export, path=(other := self.folder / "export.csv"))
        # A table that was only sorted is left in that order.
        exported, shown = ([(r["id"], r["shop"]) for r in read(p)] for p in (other, self.path))
        assert sorted(exported) == sorted(shown)

    @rule(prompt=st.sampled_from("ABC"), steps=st.integers(0, 30))
    def kill_an_update(self, prompt, steps):
        count = itertools.count()

        def fatal(real):
            def call(*arguments, **options):
                if next(count) >= steps:
                    raise Killed
                return real(*arguments, **options)

            return call

        with (
            mock.patch.object(Database, "transaction", fatal(Database.transaction)),
            mock.patch.object(tables, "replace_file", fatal(tables.replace_file)),
            contextlib.suppress(Killed),
        ):
            mlxq.update(self.path, prompt=f"{prompt} {{text}}")
        self.update(prompt)

    def run(self, command, **options):
        tally = command(self.path, **options).tally
        # A row whose approval is taken back may lack an answer, which only an update gives it.
        if tally.done < tally.rows and (command is mlxq.export or "redo" in options):
            self.runner.name = "fake"
            mlxq.update(self.path)
            if command is mlxq.export:
                command(self.path, **options)
        while self.saved and self.saved.untaken:
            self.saved.untaken.pop(next(iter(self.saved.untaken)))()
        self.saved = None
        self.check()

    def check(self):
        """Hold the table against the model, and open it."""
        found, lines = read(self.path), []
        assert {(each["id"], each["text"], each["state"]) for each in found} == set(self.rows)
        for row in self.rows:
            meant, own = self.of(row), [each for each in found if each["id"] == row[0]]
            (shop,), (mark,) = ({each[n] or None for each in own} for n in ("shop", "approved"))
            if meant.shop or meant.approved:
                assert shop == (meant.shop or meant.approved)
            else:
                assert shop.rstrip("!") == f"{self.prompt} {row[1]}"
            assert bool(mark) == bool(meant.approved)
            names = [each["items.name"] for each in own if each["items.name"]]
            assert sorted(names) == sorted(meant.items.values())
            tokens = copy.copy(meant.items)
            for cells in own:
                name, marks = cells["items.name"], (cells.get("edited") or "").split(", ")
                assert ("shop" in marks, "items.name" in marks) == (
                    bool(meant.shop),
                    bool(name) and name not in ITEMS,
                ) or not name
                token = next((t for t in sorted(tokens, key=str) if tokens[t] == name), None)
                tokens.pop(token, None)
                lines.append((Cells(cells | {"model's": meant.approved or shop}), row, token))
        # A table that was left alone is open already.
        ids = {cells["mlxq_id"] for cells, _, _ in lines}
        if not any(cells["mlxq_id"] in ids for each in self.copies for cells, _, _ in each.lines):
            self.copies.append(Copy(lines))
            self.backups.append(self.path.read_bytes())


class Cells(dict):
    """A line's cells, with two more that only the person knows."""

    def __iter__(self):
        return (name for name in super().__iter__() if name not in ("model's", "touched"))

    def __or__(self, other):
        return Cells({**dict(self.items()), **other})


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("examples", [25, pytest.param(400, marks=pytest.mark.long)])
def test_no_decision_is_lost_moved_or_invented(examples):
    run_state_machine_as_test(
        Person, settings=settings(max_examples=examples, stateful_step_count=25)
    )
