"""Runs one variant of each of PyTorch's own tests on "vk". Only the listed ones may fail."""

import argparse
import concurrent.futures
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

from upstream import may_fail, one_file, results

# The longest come first, so that the workers end together.
FILES = """inductor/test_torchinductor test_linalg test_nn test_torch test_sparse test_sparse_csr
nn/test_convolution nn/test_pooling test_reductions test_binary_ufuncs test_transformers test_optim
test_unary_ufuncs test_tensor_creation_ops test_sort_and_select test_spectral_ops nn/test_embedding
test_type_promotion test_foreach test_modules test_autograd test_indexing test_view_ops test_shape_ops
test_scatter_gather_ops test_segment_reductions nn/test_dropout nn/test_multihead_attention
test_complex""".split()


def parse_arguments():
    parser = argparse.ArgumentParser(prog="upstream", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder test/ of PyTorch's source")
    parser.add_argument("--files", nargs="*", default=FILES, choices=FILES, metavar="FILE")
    parser.add_argument("--match", default="", help="a regular expression for file::class::test")
    parser.add_argument("--limit", type=float, default=120, help="CPU seconds for one test")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, help="a file that collects results; a run resumes from it")
    parser.add_argument("--retry", action="store_true", help="run again what has not passed")
    return parser.parse_args()


def surprise(name, verdict):
    allowed = may_fail.allowed_verdicts(name)
    if verdict in results.BAD and verdict not in allowed:
        return f"{verdict.upper()} {name}"
    if allowed and verdict not in results.BAD:
        return f"NO LONGER FAILS, so remove it from may_fail.py: {name}"
    return None


def run(arguments):
    fresh = multiprocessing.get_context("spawn")  # the files change PyTorch's global state
    with concurrent.futures.ProcessPoolExecutor(arguments.jobs, fresh, max_tasks_per_child=1) as pool:
        list(pool.map(one_file.run, arguments.files, [arguments] * len(arguments.files)))
    records = {
        name: record
        for name, record in results.read(arguments.results).items()
        if name.split("::")[0] in arguments.files and re.search(arguments.match, name)
    }
    verdicts = {name: results.verdict(record) for name, record in records.items()}
    surprises = {name: text for name, verdict in verdicts.items() if (text := surprise(name, verdict))}
    for name, text in surprises.items():
        outcome = records[name]["vk"]
        print(text, *outcome["detail"][:1], *outcome.get("wordings", []), sep="\n")
    print(results.table(verdicts))
    print(f"{len(verdicts) - len(surprises)} as expected, {len(surprises)} not")
    return 1 if surprises or not verdicts else 0


def main():
    arguments = parse_arguments()
    os.environ["PYTORCH_PRINT_REPRO_ON_FAILURE"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        arguments.results = arguments.results or Path(scratch, "results.jsonl")
        return run(arguments)


if __name__ == "__main__":
    sys.exit(main())
