"""`mlxq learn` as a Python function."""

import contextlib
import gc
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlxq.errors import JobError, SetupError
from mlxq.extras import require
from mlxq.settings import read_settings
from mlxq_api.bulk.arguments import Call, known_answers, sort_arguments, with_recipe
from mlxq_api.bulk.progress import stage, staying_awake
from mlxq_api.bulk.stored import stored_call
from mlxq_api.runners import Where, engine_options, free_idle_engines
from mlxq_bulk.exporting import take_edits_of
from mlxq_bulk.learning import asking
from mlxq_bulk.learning.folder import SUMMARY, working_in
from mlxq_bulk.learning.known import (
    MOST,
    Gathering,
    Known,
    held_back,
    require_enough,
    require_every_field,
)
from mlxq_bulk.learning.recipe import require_learnable, write_recipe
from mlxq_bulk.learning.verdict import LearnSummary, compare
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.running.run_folder import viewing

if TYPE_CHECKING:
    from mlxq_worker.engine.options import Options
    from mlxq_worker.learning.lessons import Lesson

log = logging.getLogger("mlxq.bulk")

TEACHER_ROWS = 256


def learn(
    output: str | Path,
    folder: str | Path,
    gold: Any = None,
    teacher: str | None = None,
    model: str | None = None,
    memory: str | None = None,
    teacher_rows: int | None = None,
) -> LearnSummary:
    """Train an adapter on a run's checked rows, test it on others, and write it with its recipe.

    A call that was interrupted goes on where it was. Raises `SetupError` for a wrong call.
    """
    require("worker")
    output, folder = Path(output), Path(folder).expanduser()
    if teacher_rows is not None and not (teacher and 0 < teacher_rows <= MOST):
        raise SetupError(f"--teacher-rows needs --teacher, and is from 1 to {MOST:,}")
    with viewing(output) as (view, settings):
        run = stored_call(settings, output, memory)
        require_learnable(settings, run.plan)
        options = _options_of_student(run.where, model, memory)
        take_edits_of(output, view, settings)
        rows = Gathering(view, known_answers(gold)).rows(
            bool(teacher) * (teacher_rows or TEACHER_ROWS)
        )
    require_enough(len(rows), f"{output} has" + " known answers for" * (not teacher))
    with working_in(folder) as (work, new), staying_awake():
        recipe = write_recipe(
            new, folder.absolute().name, str(options.model), settings, rows[0].row
        )
        student = sort_arguments(with_recipe({"recipe": recipe}) | {"memory": memory})
        left_out = Counter[str]()
        if teacher:
            rows = _with_teacher(rows, run, Where(teacher, memory=memory), work, left_out)
        taught, held = held_back(rows, run.plan)
        require_every_field(taught, run.plan)
        free_idle_engines()
        learned, unfit = _train(taught, student.plan, options, work, new)
        gc.collect()  # The student's layers refer to each other.
        tested = _tested(run, held, taught, "before"), _tested(student, held, taught, "after")
        summary = LearnSummary(
            learned=len(learned),
            from_teacher=sum(each.origin == "teacher" for each in learned),
            left_out=left_out + unfit,
            held_back=len(held),
            judged_by="teacher" if held[0].origin == "teacher" else "checked rows",
            **dict(compare(held, run.plan, *tested)),
        )
        (new / SUMMARY).write_text(summary.model_dump_json(indent=2) + "\n", "utf-8")
    return summary


def _options_of_student(run: Where, model: str | None, memory: str | None) -> "Options":
    from mlxq_worker.engine.model.device import this_device
    from mlxq_worker.engine.model.folders import folder_of

    if run.is_remote and not model:
        raise SetupError("the run's model is a worker's, so name the student here with --model")
    folder_of(source := model or run.model or this_device().model)
    options = engine_options(read_settings(model=source, memory=memory or run.memory))
    return replace(options, adapter=None)


def _with_teacher(
    rows: list[Known], run: Call, teacher: Where, work: Path, left_out: Counter[str]
) -> list[Known]:
    unknown = [each for each in rows if each.origin == "unknown"]
    with teacher.open() as runner, stage("The teacher answers", len(unknown), "row") as advance:
        sound = asking.taught(unknown, run.plan, runner, work / "teacher", lambda: advance(1))
    left_out["the teacher failed a check, or left the source"] = len(unknown) - len(sound)
    rows = [each for each in rows if each.origin != "unknown"] + sound
    require_enough(len(rows), "with the teacher's, there are sound answers for")
    return rows


def _train(
    rows: list[Known],
    plan: ExtractionPlan,
    options: "Options",
    work: Path,
    new: Path,
) -> tuple[list[Known], Counter[str]]:
    """Write the adapter into `new`. Return the rows that it has learned, and why not the others."""
    from mlxq_worker.engine.model.fingerprint import digest_of_weights
    from mlxq_worker.learning.student import Student
    from mlxq_worker.learning.training import Training, steps_of, tokens_in

    left_out = Counter[str]()
    source, taught = str(options.model), _lessons_of(rows, plan, options, left_out)
    lengths = [len(each.tokens) for _, lessons in taught for each in lessons]
    student = Student(source, options, max(lengths, default=0))
    kept = [pair for pair in taught if all(student.fits([each]) for each in pair[1])]
    left_out["it is too long to train on within --memory"] = len(taught) - len(kept)
    if len(kept) < len(rows) / 2:
        cause, count = left_out.most_common(1)[0]
        raise SetupError(f"{count} of {len(rows)} rows cannot be learned, because {cause}")
    steps = steps_of([each for _, lessons in kept for each in lessons])
    training = Training(student, steps, work, digest_of_weights(source))
    if training.done:
        log.warning("Going on from step %d of %d.", training.done, len(steps))
    with stage("Learning", tokens_in(steps), "token", tokens_in(steps[: training.done])) as advance:
        student.save(training.run(advance), new, plan.job.system)
    return [row for row, _ in kept], left_out


def _lessons_of(
    rows: list[Known], plan: ExtractionPlan, options: "Options", left_out: Counter[str]
) -> list[tuple[Known, list["Lesson"]]]:
    from mlxq_worker.learning.lessons import Lessons

    taught = []
    with contextlib.closing(Lessons(str(options.model), options)) as lessons:
        for each in rows:
            try:
                jobs = plan.jobs_for(each.row, each.answer)
                own = [one for job in jobs for one in lessons.of(*job, each.taught_paths)]
                taught += [(each, own)] if own else []
                left_out["the schema leaves the model no choice"] += not own
            except JobError as error:
                is_long = error.code in ("context_exceeded", "too_large")
                left_out["it is too long for the student" if is_long else error.message] += 1
    gc.collect()
    return taught


def _tested(call: Call, held: list[Known], taught: list[Known], when: str) -> asking.Timed:
    rows = [each.row for each in held]
    with call.runner() as runner, stage(f"Testing, {when}", len(rows), "row") as advance:
        return asking.timed(rows, taught[0].row, call.plan, runner, lambda: advance(1))
