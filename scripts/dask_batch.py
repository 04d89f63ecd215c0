"""Spreads `graphweld batch` over a Dask cluster.

    dask_batch.py --scheduler ADDRESS --shards 64 models/ results/ -- --opset 23 --timeout 600

Every worker needs the program and must see both folders. The shard of a worker that dies is given to another,
which takes the finished models from the cache. Exits as `graphweld merge` does.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from distributed import Client, as_completed

RETRIES = 2


def run_shard(command: list[str], summary: Path) -> str:
    summary.unlink(missing_ok=True)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    # Status 1 means that a model failed, which the summary records.
    if done.returncode not in (0, 1):
        raise RuntimeError(done.stderr.strip() or f"graphweld ended with status {done.returncode}")
    return done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scheduler", required=True, help="such as tcp://HOST:8786")
    parser.add_argument("--shards", type=int, default=16, help="tasks to divide the models among (default 16)")
    parser.add_argument("--graphweld", default="graphweld", help="the program, here and on the workers")
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("flags", nargs="*", help="for graphweld batch, after --")
    options = parser.parse_args()

    output, count = options.output.resolve(), options.shards
    batch = [options.graphweld, "batch", str(options.source.resolve()), "--output-dir", str(output), *options.flags]
    summaries = [output / f"summary-{shard}-of-{count}.json" for shard in range(1, count + 1)]
    if count == 1:
        summaries = [output / "summary.json"]
    with Client(options.scheduler) as client:  # type: ignore[no-untyped-call]
        tasks = [
            client.submit(run_shard, [*batch, "--shard", f"{shard}/{count}"], summary, retries=RETRIES, pure=False)
            for shard, summary in enumerate(summaries, 1)
        ]
        for task in as_completed(tasks):  # type: ignore[no-untyped-call]
            print(task.exception() or task.result(), end="\n" if task.exception() else "", file=sys.stderr)
    written = [str(summary) for summary in summaries if summary.exists()]
    if not written:
        return 1
    return subprocess.run([options.graphweld, "merge", *written, "-o", str(output / "summary.json")]).returncode


if __name__ == "__main__":
    sys.exit(main())
