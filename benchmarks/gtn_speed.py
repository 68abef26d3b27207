"""Time grcnn.gtn on one thread, beside torch's ctc_loss and OpenFst.

python benchmarks/gtn_speed.py [ctc] [compose] [viterbi] [batch]
"""

import argparse
import statistics
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import torch

from grcnn import gtn


def compare_runners(title: str, repeats: int, runners: dict[str, Callable[[], object]]) -> None:
    """Median times, with the runners interleaved so that load changes affect them equally."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats + 1):
        for name, run in runners.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    print(title, *(f"  {name}: {1000 * statistics.median(t[1:]):.3f} ms" for name, t in times.items()), sep="\n")


def benchmark_ctc_case(length: int, letters: int, labels: int, sharpness: float, repeats: int) -> None:
    scores = (torch.randn(length, labels) * sharpness).log_softmax(1).requires_grad_()
    frames, target = (-scores).detach().requires_grad_(), torch.randint(1, labels, (letters,))

    def run_gtn() -> torch.Tensor:
        loss = gtn.forward(gtn.compose(gtn.chain(frames), gtn.ctc(gtn.string(target))))
        loss.backward()
        return loss

    def run_peer() -> torch.Tensor:
        loss = torch.nn.functional.ctc_loss(scores[:, None], target[None], [length], [letters], reduction="sum")
        loss.backward()
        return loss

    torch.testing.assert_close(run_gtn(), run_peer(), rtol=1e-4, atol=0)
    title = f"CTC, T={length} U={letters} N={labels}, logits x{sharpness}, graph building included"
    compare_runners(title, repeats, {"gtn": run_gtn, "torch ctc_loss": run_peer})


def ctc() -> None:
    benchmark_ctc_case(1000, 100, 28, 1, 50)
    benchmark_ctc_case(1000, 100, 28, 10, 50)
    benchmark_ctc_case(100, 20, 80, 1, 500)
    frames, moves = torch.randn(1000, 28, requires_grad=True), torch.randn(28, 28, requires_grad=True)
    target = torch.randint(1, 28, (100,)).cumsum(0) % 28
    compare_runners("ASG, T=1000 U=100 N=28", 20, {"gtn": lambda: gtn.asg_loss(frames, moves, target).backward()})


def compose(states: int = 1024) -> None:
    import pywrapfst as fst

    rng = np.random.default_rng(0)
    source = np.repeat(np.arange(states), 5)
    sides, machines = [], []
    for order in ("olabel", "ilabel"):
        columns = source, rng.integers(0, states, len(source)), *rng.integers(0, 10, (2, len(source)))
        penalties = torch.rand(len(source), requires_grad=True)
        sides.append((*columns, penalties, [0], [states - 1]))
        compiler = fst.Compiler()
        for tail, head, read, written, penalty in zip(*columns, penalties.tolist(), strict=True):
            compiler.write(f"{tail} {head} {read + 1} {written + 1} {penalty}\n")
        compiler.write(f"{states - 1}\n")
        machines.append(compiler.compile().arcsort(order))

    def run_gtn() -> gtn.Graph:
        graph = gtn.compose(*(gtn.Graph(*side) for side in sides))
        graph.penalties.sum().backward()
        return graph

    graph = run_gtn()
    assert graph.num_nodes == fst.compose(*machines).num_states()
    title = f"Composition of two {states}-state transducers: {graph!r}"
    compare_runners(title, 5, {"gtn, with gradients": run_gtn, "OpenFst, without": lambda: fst.compose(*machines)})


def viterbi(count: int = 50_000) -> None:
    rng = np.random.default_rng(0)
    symbols = gtn.Symbols("0123456789abcdefghijklmnopqrstuvwxyz", first=1)
    words = [symbols.decode(rng.integers(1, 37, rng.integers(3, 13))) for _ in range(count)]
    frames = (-torch.randn(26, 37).log_softmax(1)).requires_grad_()

    def search(grammar: gtn.Graph) -> None:
        gtn.viterbi(gtn.compose(gtn.chain(frames), grammar)).penalty.backward()

    def build_and_search() -> None:
        search(gtn.ctc(gtn.lexicon(words, symbols)))

    grammar = gtn.ctc(gtn.lexicon(words, symbols))
    title = f"Exact Viterbi with gradient, {count:,} words of 3 to 12 letters: {grammar.num_arcs:,} arcs"
    compare_runners(title, 20, {"a search": lambda: search(grammar)})
    compare_runners("The same from the word list", 2, {"building, indexing and a search": build_and_search})
    for name, run in (("a search", lambda: search(grammar)), ("from the word list", build_and_search)):
        tracemalloc.start()
        run()
        print(f"  peak memory, {name}: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


def batch() -> None:
    frames, targets = torch.randn(16, 1000, 28, requires_grad=True), torch.randint(1, 28, (16, 100))
    runners = {
        "one by one": lambda: sum(map(gtn.ctc_loss, frames, targets, strict=True)).backward(),
        "all cores": lambda: gtn.ctc_loss(frames, targets).sum().backward(),
    }
    compare_runners("CTC on a batch of 16, T=1000", 10, runners)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (ctc, compose, viterbi, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; all by default")
    torch.set_num_threads(1)
    for name in parser.parse_args().cases or cases:
        torch.manual_seed(0)
        cases[name]()
