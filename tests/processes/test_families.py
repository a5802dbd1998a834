"""Which processes are one server, and which declarations they share."""

import json
import os
import pickle
from textwrap import dedent

import pytest

from tests.support.servers import wait_until
from tidegate import MemoryStore, SlidingLog

METHODS = ["fork", "spawn", "forkserver"]
PRIVATE = ["second factory call", "in a function"]


@pytest.fixture
def script(python, places, tmp_path):
    """Runs source as a main script, in which `spend(n)` first imports and uses a limit of 100."""
    (tmp_path / "limits.py").write_text(
        "from tests.processes.peer import confine\n"
        "from tidegate import SlidingLog\n"
        f"confine({list(map(str, places))})\n"
        "limiter = SlidingLog(100, 3600)\n"
    )
    prelude = (
        "import os, sys, time\n"
        "def spend(calls):\n"
        "    from limits import limiter\n"
        "    return sum(limiter.try_acquire() for _ in range(calls))\n"
        "def report(calls):\n"
        "    os.write(1, b'%d ' % spend(calls))\n"
    )

    def run(source, *arguments):
        (tmp_path / "main.py").write_text(prelude + dedent(source))
        return list(map(int, python(tmp_path / "main.py", *arguments).split()))

    return run


def check_totals(printed):
    totals = json.loads(printed)
    assert totals == {name: 400 if name in PRIVATE else 100 for name in totals}
    assert len(totals) == 17


@pytest.mark.parametrize("method", METHODS)
def test_scope_rules_hold_in_a_pool(python, method):
    check_totals(python("-m", "tests.processes.apps.pools", method))


@pytest.mark.parametrize("method", METHODS)
def test_scope_rules_hold_on_a_system_with_no_proc(python, mounts, method):
    launcher = mounts("mount -t tmpfs none /proc")
    check_totals(python("-m", "tests.processes.apps.pools", method, launcher=launcher))


@pytest.mark.parametrize("method", METHODS)
def test_successive_workers_share_though_their_parent_never_loads_the_library(
    script, places, method
):
    source = """
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1, maxtasksperchild=1) as pool:
                print(*pool.map(spend, [60, 60, 60], chunksize=1))
    """
    assert script(source, method) == [60, 40, 0]
    wait_until(lambda: not any(places[0].iterdir()), "the segment to be removed")


def test_plain_forks_share_though_each_loads_the_library_itself(script):
    source = """
        for _ in range(2):
            if os.fork() == 0:
                report(40)
                sys.exit()
            os.wait()
        report(40)
    """
    assert script(source) == [40, 40, 20]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_forks_that_drop_privileges_find_their_root(script):
    source = """
        for _ in range(2):
            if os.fork() == 0:
                import fcntl, subprocess, tidegate._placement.statements
                os.setuid(65534)
                limiter = tidegate.SlidingLog(100, 3600)
                print(sum(limiter.try_acquire() for _ in range(60)))
                sys.exit()
            os.wait()
    """
    assert script(source) == [60, 40]


def test_forks_that_start_their_own_sessions_still_share(script):
    source = """
        for _ in range(2):
            if os.fork() == 0:
                os.setsid()
                report(60)
                sys.exit()
            os.wait()
    """
    assert script(source) == [60, 40]


def test_a_parent_that_only_declares_removes_the_segment(script, places):
    source = """
        import limits
        if os.fork() == 0:
            report(1)
            sys.exit()
        os.wait()
        print(len(os.listdir(sys.argv[1])))
    """
    assert script(source, places[0]) == [1, 1]
    assert not any(places[0].iterdir())


def test_workers_that_outlast_the_main_script_still_share(script, places):
    source = """
        import multiprocessing.util
        def later():
            time.sleep(0.3)
            report(60)
        if __name__ == "__main__":
            report(60)
            multiprocessing.get_context("spawn").Process(target=later).start()
    """
    assert script(source) == [60, 40]
    assert not any(places[0].iterdir())


def test_a_daemon_shares_with_the_workers_that_it_spawns(script):
    source = """
        import multiprocessing
        if __name__ == "__main__":
            report(40)
            launcher = os.getpid()
            if os.fork():
                sys.exit()
            os.setsid()
            while os.getppid() == launcher:
                time.sleep(0.01)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(report, (40,))
            report(40)
    """
    assert script(source) == [40, 40, 20]


def test_a_child_that_closes_every_descriptor_carries_on(script, tmp_path):
    source = """
        report(60)
        if os.fork() == 0:
            os.closerange(3, 256)
            files = [open(sys.argv[1], "w+b", buffering=0) for _ in range(20)]
            report(60)
            from limits import limiter
            print(sum(limiter.try_acquire_many(range(50_000))), flush=True)
            os._exit(0)
        os.wait()
    """
    assert script(source, tmp_path / "data") == [60, 40, 50_000]
    assert (tmp_path / "data").stat().st_size == 0


def test_a_descriptor_closed_in_mid_use_is_not_written_through(script, tmp_path):
    source = """
        import logging
        logging.disable()
        report(100)
        os.closerange(3, 256)
        files = [open(sys.argv[1], "w+b", buffering=0) for _ in range(20)]
        from limits import limiter
        limiter.try_acquire_many(range(50_000))
        report(1)
        os._exit(0)
    """
    assert script(source, tmp_path / "data") == [100, 0]
    assert (tmp_path / "data").stat().st_size == 0


def test_a_subprocess_is_a_server_of_its_own(script):
    source = """
        import multiprocessing, subprocess
        if __name__ == "__main__":
            # Programs that use managers often fix this.
            multiprocessing.current_process().authkey = b"secret"
            report(70)
            if sys.argv[1:]:
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    pool.apply(report, (70,))
            else:
                subprocess.run([sys.executable, __file__, "inner"], check=True)
    """
    assert script(source) == [70, 70, 30]


def test_xdist_workers_do_not_share(python, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from tidegate import SlidingLog\n"
        "once = SlidingLog(1, 3600, name='once')\n"
        "assert once.try_acquire()\n"
    )
    (tmp_path / "test_it.py").write_text("def test_it(): pass\n")
    arguments = ["-p", "xdist", "-n", "2", "--rootdir", tmp_path, tmp_path]
    assert "1 passed" in python(
        "-m", "pytest", *arguments, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )


def test_a_fork_during_another_threads_first_use_does_not_hang(script, places):
    source = """
        import fcntl, threading, warnings, limits
        warnings.simplefilter("ignore", DeprecationWarning)
        turn = os.open(sys.argv[1], os.O_RDONLY)
        fcntl.flock(turn, fcntl.LOCK_EX)
        threading.Thread(target=report, args=(60,)).start()
        time.sleep(0.3)
        child = os.fork()
        fcntl.flock(turn, fcntl.LOCK_UN)
        if child == 0:
            report(60)
            os._exit(0)
        os.wait()
    """
    assert sum(script(source, places[0])) == 100


def test_a_pickle_from_one_command_spends_the_same_budget_in_another(start):
    one, other = start(), start()
    one("import pickle; limiter = SlidingLog(3, 60, name='api', store=SharedStore('jobs'))")
    other(f"import pickle; limiter = pickle.loads({one('pickle.dumps(limiter)')})")
    assert [peer("limiter.try_acquire()") for peer in (one, other) * 2] == [True] * 3 + [False]


@pytest.mark.parametrize("options", [{}, {"name": "api", "store": MemoryStore()}])
def test_a_private_limiter_refuses_to_pickle(options):
    with pytest.raises(TypeError, match="second budget"):
        pickle.dumps(SlidingLog(1, 1, **options))


def test_a_change_of_amount_keeps_the_counts(start):
    old, new = start(), start()
    declare = "SlidingLog({}, 60, name='api', store=SharedStore('jobs'))"
    assert old(declare.format(5) + ".hit(cost=5).allowed")
    assert new(declare.format(8) + ".peek().remaining") == 3


def test_configure_moves_limits_that_already_exist(start):
    peers = start(), start()
    for peer in peers:
        assert peer("limiter = SlidingLog(1, 60); limiter.try_acquire()")
        peer("configure(store=SharedStore('jobs'))")
    assert [peer("limiter.try_acquire()") for peer in peers] == [True, False]
    assert "SharedStore('jobs')" in peers[0]("repr(limiter)")
