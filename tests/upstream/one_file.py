"""Runs the tests of one file in forked children, so that a crash or a hang costs one test."""

import json
import multiprocessing
import os
import re
import resource
import signal
import time
import unittest
import warnings

import torch

from upstream import loading, results

MOST_DEVICE_BYTES = 2 << 30
MOST_HOST_BYTES = 8 << 30  # with the device's, the driver's and the CPU's copy for comparison
DETAIL_LETTERS = 6000
GRACE_SECONDS = 30  # for a test that cannot be interrupted
WAITING_FACTOR = 5  # wall time over CPU time, for a test that sleeps
other_wordings = []


class OutOfTime(KeyboardInterrupt):
    """A test cannot catch this by mistake."""


def relax_assertions():
    """An error may come by the next read, and one in other words is noted while the test goes on."""
    context = unittest.case._AssertRaisesContext
    strict_exit = context.__exit__

    def lenient_exit(self, kind, error, trace):
        if kind is None:
            try:
                torch.vk.synchronize()
            except Exception as late:
                kind, error = type(late), late
        pattern = self.expected_regex
        if kind and issubclass(kind, self.expected) and pattern and not pattern.search(str(error)):
            other_wordings.append(f"{pattern.pattern[:120]} <> {str(error)[:160]}")
            self.expected_regex = None
        return strict_exit(self, kind, error, trace)

    context.__exit__ = lenient_exit
    to_numpy = torch.Tensor.numpy  # tests for the CPU alone call it directly
    torch.Tensor.numpy = lambda self, **options: to_numpy(self.cpu(), **options)


def outcome_of(test, limit):
    if test is None:
        return {"status": "skip", "detail": ["no variant"]}
    other_wordings.clear()
    result, start = unittest.TestResult(), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, limit)
    signal.setitimer(signal.ITIMER_VIRTUAL, limit + GRACE_SECONDS)
    signal.setitimer(signal.ITIMER_REAL, WAITING_FACTOR * limit)
    try:
        unittest.TestSuite([test]).run(result)
        problems = [text[:DETAIL_LETTERS] for _, text in result.errors + result.failures]
        try:
            torch.vk.synchronize()
        except Exception as late:
            problems.append(f"raised after the test: {late!r}")
        skipped = result.skipped or result.expectedFailures
        status = "fail" if problems else "skip" if skipped else "wording" if other_wordings else "pass"
    except OutOfTime:
        status, problems = "slow", []
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {
        "status": status,
        "variant": test._testMethodName,
        "detail": problems[:3] or [reason for _, reason in result.skipped[:1]],
        "wordings": sorted(set(other_wordings)),
        "seconds": round(time.process_time() - start, 2),
    }


def work(templates, device, limit, sender):
    def interrupt(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_HOST_BYTES, MOST_HOST_BYTES))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    torch.vk.set_per_process_memory_fraction(
        min(1.0, MOST_DEVICE_BYTES / torch.vk.get_device_properties().total_memory)
    )
    for template in templates:
        outcome = outcome_of(template.test(device), limit)
        sender.send(outcome)
        if outcome["status"] == "slow":  # its work is still queued
            break
    os._exit(0)


def outcomes(templates, device, limit):
    pending = list(templates)
    while pending:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=work, args=(pending, device, limit, sender)
        )
        child.start()
        sender.close()
        try:
            while True:
                outcome = receiver.recv()
                yield pending.pop(0), outcome
        except EOFError:
            child.join()
        if child.exitcode:
            status = {-signal.SIGVTALRM: "slow", -signal.SIGALRM: "hang"}.get(child.exitcode, "crash")
            yield pending.pop(0), {"status": status, "detail": [f"exit code {child.exitcode}"]}


def run(file, arguments):
    warnings.simplefilter("default")  # as under unittest; some tests count their warnings
    warnings.showwarning = lambda *_, **__: None
    relax_assertions()
    known = results.read(arguments.results)
    templates = [
        it for it in loading.templates(arguments.folder, file) if re.search(arguments.match, it.name)
    ]
    if arguments.retry:
        for template in templates:
            if "vk" in known[template.name] and results.verdict(known[template.name]) in results.BAD:
                del known[template.name]["vk"]

    def run_on(device, chosen):
        pending = [it for it in chosen if device not in known[it.name]]
        for template, outcome in outcomes(pending, device, arguments.limit):
            known[template.name][device] = outcome
            with arguments.results.open("a") as log:
                log.write(json.dumps({"test": template.name, device: outcome}) + "\n")

    run_on("vk", templates)
    run_on("cpu", [it for it in templates if known[it.name]["vk"]["status"] in ("wording", "fail")])
