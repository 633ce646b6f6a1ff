"""Timing ours and a peer in turns, and printing the result beside its target."""

import os
import statistics
import sys
import time
from pathlib import Path


def data_folder():
    if "FRCNN_DATA" not in os.environ:
        sys.exit("Set FRCNN_DATA to the folder that holds voc2007, bccd and aquarium.")
    return Path(os.environ["FRCNN_DATA"])


def seconds(work):
    began = time.perf_counter()
    work()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def print_header():
    print("| Work | Peer (ms) | frcnn (ms) | Speed-up | Target |\n|---|--:|--:|--:|--:|")


def print_row(name, peer, ours, target):
    goal = f"{target:g}×" if target else ""
    print(
        f"| {name} | {1e3 * peer:,.1f} | {1e3 * ours:,.1f} | {peer / ours:.2f}× | {goal} |",
        flush=True,
    )


def race(name, peer, ours, target=None, *, warm=2, budget=6.0):
    """Medians over alternating calls, so that a busy moment costs both alike."""
    for work in [peer, ours] * warm:
        work()
    rounds = []
    while len(rounds) < 3 or (sum(map(sum, rounds)) < budget and len(rounds) < 200):
        rounds.append((seconds(peer), seconds(ours)))
    print_row(name, *map(statistics.median, zip(*rounds, strict=True)), target)
