"""Ten times the input costs about ten times the work, which is counted and never timed."""

import datetime
import gc
import random
import sys

import pytest
from rapidfuzz import fuzz

from mlxq.job import Job
from mlxq.long import rounds
from mlxq.long.support import Said
from mlxq.result import Result
from mlxq.values import words
from mlxq.values.citations import citations_of

FEW, MANY = 150, 1500
MOST_GROWTH = 13


def lines_run(work, limit=float("inf")):
    """Return how many lines of Python a call runs. It is stopped once it passes the limit."""
    count = 0

    def trace(frame, event, arg):
        nonlocal count
        count += 1
        if count > limit:
            pytest.fail(f"the work grew more than {MOST_GROWTH} times")
        return trace

    earlier = sys.gettrace()
    gc.collect()  # Otherwise the finalizers of earlier tests would count.
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


def assert_linear(work_of):
    work_of(10)()  # It loads the locales.
    limit = MOST_GROWTH * lines_run(work_of(FEW))
    assert lines_run(work_of(MANY), limit) <= limit


def names(count, seed=0):
    letters = random.Random(seed)
    return ["".join(letters.choices("etaoinshrdlucm", k=12)) for _ in range(count)]


def one_quantity(count, between="\n"):
    items = [{"name": name, "qty": 1} for name in names(count)]
    return items, between.join(f"1 x {item['name']}" for item in items)


def one_line(count):
    return one_quantity(count, between=" ")


def one_string(count):
    return ["each"] * count, "each\n" * count


def more_items_than_places(count):
    return [1] * count, "x 1\n" * (count // 2)


def free_keys(count):
    return dict.fromkeys(names(count, seed=1), 1), "x 1\n" * count


def dates(count):
    days = [datetime.date(2000, 1, 1) + datetime.timedelta(days=n) for n in range(count)]
    return list(map(str, days)), "\n".join(f"{day:%d.%m.%Y}" for day in days)


def times_of_one_day(count):
    times = [f"{n // 60 % 24:02}:{n % 60:02}:{n // 1440 + 1:02}" for n in range(count)]
    text = "\n".join(f"25.12.2018 it was noted at {time} by the clerk on duty" for time in times)
    return [f"2018-12-25T{time}" for time in times], text


@pytest.mark.parametrize(
    "case",
    [
        one_quantity,
        one_line,
        one_string,
        more_items_than_places,
        free_keys,
        dates,
        times_of_one_day,
    ],
)
def test_citing_grows_with_the_number_of_values(case):
    def work_of(count):
        answer, text = case(count)
        return lambda: citations_of(answer, text, None)

    assert_linear(work_of)


def test_values_that_the_text_lacks_are_not_each_compared_with_all_of_it(monkeypatch):
    lengths, align = [], fuzz.partial_ratio_alignment

    def counted(wanted, text, **options):
        lengths.append(len(text))
        return align(wanted, text, **options)

    def compared(count):
        lengths.clear()
        citations_of(names(count, seed=1), "\n".join(names(count)), None)
        return sum(lengths)

    monkeypatch.setattr(fuzz, "partial_ratio_alignment", counted)
    assert compared(3000) < MOST_GROWTH * compared(300)


def test_a_long_list_is_not_sought_by_reading_the_text_for_each_item(monkeypatch):
    scans, plain = [], words._plain

    class Counted(str):
        def find(self, wanted, start):
            scans.append(wanted)
            return super().find(wanted, start)

    def scanned(count):
        scans.clear()
        citations_of(names(count), "\n".join(names(count)), None)
        return len(scans) * count

    monkeypatch.setattr(words, "_plain", lambda text: (Counted(plain(text)[0]), plain(text)[1]))
    assert scanned(3000) < MOST_GROWTH * scanned(300)


@pytest.mark.parametrize("has_slips", [False, True])
def test_each_item_of_a_long_list_is_cited_on_its_own_line(has_slips):
    items, text = one_quantity(500)
    if has_slips:
        items = [item | {"name": f"{item['name'][:5]}z{item['name'][6:]}"} for item in items]
    citations = citations_of(items, text, None).values()
    assert [text.count("\n", 0, at.start) for at in citations] == [n // 2 for n in range(1000)]


@pytest.mark.parametrize("made_up_share", [0, 0.5])
def test_merging_grows_with_the_number_of_parts(made_up_share, monkeypatch):
    # A comparison in C would not be counted.
    monkeypatch.setattr(Said, "__eq__", lambda one, other: one is other)

    def result(**fields):
        return Result(id="a", model="fake", text="", finish_reason="stop", **fields)

    def work_of(count):
        items, text = one_quantity(count + 1)
        line = text.index("\n") + 1
        spans = [(n * line, (n + 2) * line - 1) for n in range(count)]
        copied = count - int(count * made_up_share)
        answers = [items[n : n + 2] for n in range(copied)] + [["unsaid"]] * (count - copied)
        job = Job(prompt=text, json_schema={"type": "array"})
        jobs = [rounds.LongTexts("split").first_job(job, 0, len(text))]
        results = [result(parts=spans), *(result(parsed=answer) for answer in answers)]

        def work():
            parts = rounds.more_jobs(jobs, results[:1])
            [check] = rounds.more_jobs(jobs + parts, results)
            assert check.check.count("qty") == copied + 1

        return work

    assert_linear(work_of)
