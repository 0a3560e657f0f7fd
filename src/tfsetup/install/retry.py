"""After the ops have failed on a GPU, or crashed on the CPU, finds the next candidate that the request allows."""

import dataclasses

from tfsetup.install.decide import Choice, decide
from tfsetup.install.verification import Verdict
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.plan import NO_STACK, Attempt, Unresolved
from tfsetup.model.progress import Progress
from tfsetup.request.options import InstallOptions

MAX_CANDIDATES = 3


def give_up(decision: Choice, verdict: Verdict) -> InstallOptions | None:
    """The job with this candidate among those given up. None if the failure is not the candidate's."""
    plan, report = decision.plan, verdict.report
    if report is None or report.ok:
        return None
    from tfsetup.verify.retry import another_stack_may_help, crashed_on_the_cpu

    failed = tuple(dict.fromkeys(check.name for check in report.checks if check.failed))
    job = decision.job
    if decision.source.chooses_packages and crashed_on_the_cpu(report, verdict.findings):
        given_up = (*job.given_up, Attempt(plan.tensorflow, NO_STACK, failed))
        unresolved = (*job.unresolved, Unresolved(minor_of(plan.tensorflow), None, "crashes here with these packages"))
        return dataclasses.replace(job, given_up=given_up, unresolved=unresolved)
    if plan.cuda is None or not plan.gpus_present or not another_stack_may_help(report, verdict.findings):
        return None
    lock = job.spare_locks[0] if job.spare_locks else job.lock
    given_up = (*job.given_up, Attempt(plan.tensorflow, plan.cuda.name, failed))
    return dataclasses.replace(job, given_up=given_up, lock=lock, spare_locks=job.spare_locks[1:])


def announce_next(decision: Choice, job: InstallOptions, progress: Progress) -> bool:
    """Whether there is another candidate for `job`, which `give_up` made. The GPU is never given up for the CPU."""
    has_choice = decision.source.allows_other_stacks or decision.job.spare_locks
    if not (job.retry and has_choice) or len(job.given_up) >= MAX_CANDIDATES:
        return False
    try:
        plan = decide(job).plan
    except NothingFits:
        return False
    stack = plan.cuda.name if plan.cuda else NO_STACK
    # --allow-unsupported can bring back the one that has just failed.
    has_failed = any(each.tensorflow == plan.tensorflow and each.stack in (stack, NO_STACK) for each in job.given_up)
    if has_failed or plan.backend != decision.plan.backend:
        return False
    last = job.given_up[-1]
    what = f"with the stack {last.stack} failed on this GPU" if last.stack else "crashed on the CPU"
    following = f"{plan.tensorflow} with {stack}" if stack else plan.tensorflow
    progress.warn(f"TensorFlow {last.tensorflow} {what}: {', '.join(last.failed_checks)}. Trying {following}.")
    return True
