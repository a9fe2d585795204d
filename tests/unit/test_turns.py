import threading
from concurrent.futures import wait

from mlxq_worker.engine.turns import Caller, FairPool, Turns

A, B, LOW = Caller(0, "a"), Caller(0, "b"), Caller(9, "a")


def test_tenants_alternate_within_a_priority():
    turns = Turns()
    turns.serve(A)
    items = [(LOW, 0), (A, 1), (A, 2), (A, 3), (B, 4), (B, 5)]
    assert [n for _, n in turns.in_order(items, lambda item: item[0])] == [4, 1, 5, 2, 3, 0]


def test_a_run_of_new_tenants_does_not_starve_an_old_one():
    turns = Turns()
    turns.serve(A)
    turns.serve(B)
    assert turns.rank(A) < turns.rank(Caller(0, "new")) < turns.rank(B)


def test_one_callers_slow_work_leaves_a_thread_for_the_others_who_go_by_priority():
    pool, release, go_on, order = FairPool(3, "test"), threading.Event(), threading.Event(), []
    slow = [pool.submit(A, release.wait) for _ in range(5)]
    pool.submit(Caller(0, "c"), go_on.wait)
    quick = [pool.submit(each, lambda each=each: order.append(each)) for each in (LOW, LOW, B)]
    go_on.set()
    assert not wait(quick, 60).not_done
    assert (order, any(future.done() for future in slow)) == ([B, LOW, LOW], False)
    release.set()
    pool.close(finishes_work=True)
    assert [future.result(0) for future in slow] == [True] * 5
    assert pool.submit(A, print).cancelled()
