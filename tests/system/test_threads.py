"""Kernels share PyTorch's threads, and neither their number nor a fork changes a result."""

import concurrent.futures
import os
import threading

import pytest
import torch

import pypto
from helpers import assert_close
from tilewright import _core
from tilewright._benchmarks.kernels.attention import causal_attention
from tilewright._benchmarks.kernels.vector import softmax

DYN, FP32, INT32 = pypto.DYNAMIC, pypto.DT_FP32, pypto.DT_INT32


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pypto.frontend.jit
def reductions(x: pypto.Tensor([DYN, DYN], FP32), w: pypto.Tensor([DYN, 24], FP32)):
    total = pypto.sum(pypto.reshape(x, [1, x.shape[0] * x.shape[1]]), 1)
    return pypto.sum(x, 0), pypto.sum(x, 1), total, pypto.cumsum(x, 1), pypto.matmul(x, w, FP32)


@pypto.frontend.jit
def scale(x: pypto.Tensor([DYN, DYN], FP32), y: pypto.Tensor([DYN, DYN], FP32), factor: float):
    y[:] = x * factor


@pypto.frontend.jit
def pick_rows(table: pypto.Tensor([], FP32), rows: pypto.Tensor([DYN], INT32), y: pypto.Tensor([DYN, ...], FP32)):
    for i in pypto.loop(rows.shape[0]):
        y[i, :] = pypto.exp(table[1000 // rows[i], :])


softmax_in_little_space = pypto.frontend.jit(runtime_options={"max_workspace_kb": 256})(softmax)


@pytest.mark.parametrize("shape", [(1, 300_007), (3, 70_001), (517, 389), (40_003, 5)])
def test_the_same_bits_on_any_number_of_threads(compiled, threads, shape):
    x, w = torch.rand(shape), torch.rand(shape[1], 24)
    results = []
    for count in (1, 2, 7, 7):
        threads(count)
        results.append(reductions(x, w))
    x, w = x.double(), w.double()
    for actual, expected in zip(results[0], [x.sum(0), x.sum(1), x.sum()[None], x.cumsum(1), x @ w], strict=True):
        assert_close(actual, expected)
    for later in results[1:]:
        assert all(map(torch.equal, results[0], later))


def test_attention_has_the_same_bits_on_any_number_of_threads(compiled, threads):
    q, k, v = torch.randn(3, 3, 203, 32)
    results = []
    for count in (1, 2, 7):
        threads(count)
        causal_attention(q, k, v, y := torch.empty_like(q))
        results.append(y)
    expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    assert_close(results[0], expected)
    assert all(torch.equal(results[0], later) for later in results[1:])


def test_a_replay_has_the_bits_of_a_call_on_any_number_of_threads(compiled, threads):
    with pypto.capture() as graph:
        graph.output(*reductions(graph.input("x", torch.empty(3, 5)), graph.input("w", torch.empty(5, 24))))
    x, w = torch.rand(517, 389), torch.rand(389, 24)
    called = reductions(x, w)
    for count in (1, 2, 7):
        threads(count)
        replayed = graph.replay(x=x, w=w)
        assert all(map(torch.equal, called, replayed))
        for result in replayed:
            result.zero_()


@pytest.mark.parametrize("count", [1, 7])
def test_workspace_does_not_grow_with_the_input(compiled, threads, count):
    threads(count)
    x = torch.randn(20_011, 256)  # 80 times the limit.
    softmax_in_little_space(x, y := torch.empty_like(x))
    assert_close(y[::97], x[::97].double().softmax(-1))


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_first_fault_in_program_order_is_raised(compiled, threads, count):
    threads(count)
    table, rows, y = torch.randn(4, 512), torch.full([2000], 1000, dtype=torch.int32), torch.empty(2000, 512)
    rows[990], rows[1000:] = 0, 1
    with pytest.raises(ZeroDivisionError):
        pick_rows(table, rows, y)
    rows[980] = 10
    with pytest.raises(IndexError, match="100"):
        pick_rows(table, rows, y)
    pick_rows(table, rows.fill_(500), y)
    assert_close(y, table[2].double().exp().expand_as(y))


def test_python_threads_may_launch_at_once(compiled):
    def work(factor):
        x, y = torch.randn(2, 300, 700)
        for _ in range(50):
            scale(x, y.zero_(), factor)
            assert torch.equal(y, x * factor)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [2.0, 3.0, 4.0, 5.0]))


def test_python_threads_may_capture_and_replay_at_once(compiled):
    all_capturing = threading.Barrier(4, timeout=60)

    def work(factor):
        x, y = torch.randn(2, 300, 700)
        with pypto.capture() as graph:
            all_capturing.wait()
            scale(x, y, graph.input("factor", factor))
            all_capturing.wait()
        assert len(graph) == 1
        for step in range(50):
            graph.replay(factor=factor + step)
            assert torch.equal(y, x * (factor + step))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [2.0, 3.0, 4.0, 5.0]))


def test_torchs_thread_count_is_what_calls_and_replays_use(python):
    code = """
        import pypto, torch
        torch.set_num_threads(1)
        with pypto.capture() as graph:
            run()
        before = threads_alive()
        graph.replay()
        print(threads_alive() - before)
        for count, launch in (os.cpu_count() + 1, run), (os.cpu_count() + 3, graph.replay):
            torch.set_num_threads(count)
            before = threads_alive()
            launch()
            print(threads_alive() - before)
    """
    assert python.script(code) == ["0", str(os.cpu_count()), "2"]


def test_a_forked_child_replays_its_parents_graph(python):
    code = """
        import pypto
        from tilewright._benchmarks.kernels.vector import softmax
        x, y = np.zeros((2, 1000, 256), np.float32)
        with pypto.capture() as graph:
            softmax(graph.input("x", x), y)
        if os.fork() == 0:
            graph.replay(x=np.tile(np.log(np.arange(1, 257, dtype=np.float32)), (1000, 1)))
            print(np.allclose(y, np.arange(1, 257) / 32896), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        y[:] = 0
        graph.replay()
        print(np.allclose(y, 1 / 256))
    """
    assert python.script(code, OMP_NUM_THREADS=2) == ["True", "True"]


@pytest.mark.parametrize("count", [1, os.cpu_count() + 3])
def test_torchs_thread_count_holds_on_a_new_thread(threads, count):
    threads(count)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(_core.thread_count).result() == count


def test_subnormals_survive_in_the_kernel_and_after_it(compiled, threads):
    threads(2)
    x, y = torch.full([500, 500], 2.0**-140), torch.empty(500, 500)
    scale(x, y, 2.0)
    assert (y.view(torch.int32) == 1 << 10).all()
    assert ((x * 2).view(torch.int32) == 1 << 10).all()
    tiny = float("1e-310")
    assert (tiny * 2).hex() == "0x0.024d116e1cc56p-1022"


def test_the_environment_sets_the_thread_count(python):
    code = "before = threads_alive(); run(); print(threads_alive() - before + 1)"
    assert python.script(code, OMP_NUM_THREADS=1) == ["1"]
    assert python.script(code, OMP_NUM_THREADS=5) == ["5"]


def test_affinity_that_is_set_later_is_respected(python):
    code = """
        import time
        core().thread_count()
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        time.sleep(0.05)
        before = threads_alive()
        run()
        print(threads_alive() - before)
    """
    assert python.script(code) == ["0"]


@pytest.mark.parametrize("order", ["run(); use_torch()", "use_torch(); run()"])
def test_there_is_one_pool_whichever_comes_first(python, order):
    code = f"""
        def use_torch():
            import torch
            torch.ones(1 << 20).exp()
        {order}
        before = set(os.listdir("/proc/self/task"))
        run(); use_torch(); run()
        libraries = {{line.split()[-1] for line in open("/proc/self/maps") if "omp" in line.rpartition("/lib")[2][:4]}}
        print(len(libraries), len(before), before == set(os.listdir("/proc/self/task")))
    """
    assert python.script(code, OMP_NUM_THREADS=2) == ["1", "2", "True"]


@pytest.mark.parametrize(
    "parent",
    ["core()", "run()", "core(); import torch; torch.ones(1 << 20).exp()", "import torch; torch.ones(1 << 20).exp()"],
    ids=["before any thread", "after a kernel", "after PyTorch alone", "before the import"],
)
def test_a_forked_child_and_its_own_child_have_threads(python, parent):
    code = f"""
        {parent}
        if os.fork() == 0:
            run(); run(100)
            if os.fork() == 0:
                run()
            else:
                assert os.wait()[1] == 0
            print(core().thread_count(), threads_alive(), flush=True)
            sys.exit()
        assert os.wait()[1] == 0
        run()
        print(core().thread_count())
    """
    assert python.script(code, OMP_NUM_THREADS=2) == ["2"] * 5


def test_a_fork_during_another_threads_compile_leaves_no_lock_held(python):
    # The first compiler to run waits until the child is done.
    compiler = python.program(
        "compiler",
        f"""cd_back=$PWD; cd '{python.folder}'
        if mkdir compiling 2>/dev/null; then until [ -e done ]; do sleep 0.02; done; fi
        cd "$cd_back"; exec {" ".join(_core.compiler_command())} "$@" """,
    )
    code = """
        import concurrent.futures, time
        first = concurrent.futures.ThreadPoolExecutor(1).submit(run)
        while not os.path.exists("compiling"):
            time.sleep(0.01)
        if os.fork() == 0:
            run()
            os.mkdir("done")
            os._exit(0)
        first.result()
        print(os.wait()[1])
    """
    assert python.script(code, TILEWRIGHT_CXX=compiler) == ["0"]
