"""`chili-meta study`."""

from chili_meta.errors import UserError, bullets
from chili_meta.study.estimate import TimeLeft, probe
from chili_meta.study.execute import in_process, on_ray
from chili_meta.study.grid import read_request
from chili_meta.study.plan import Plan
from chili_meta.study.report import write_report


def study(args: list[str]) -> None:
    request = read_request(args)
    plan = Plan(request)
    print(plan.describe(), flush=True)
    if request.dry_run:
        return
    plan.save()
    jobs, failures = plan.pending(), []
    time_left = TimeLeft(plan, jobs)
    if jobs and not request.cluster.address and not plan.pretraining["model"]["frozen"]:
        print(f"  Time       roughly {time_left.at(probe(plan))}, before loading and figures\n", flush=True)
    outcomes = on_ray(jobs, request.cluster) if jobs and request.cluster.address else in_process(jobs)
    for number, (job, error) in enumerate(outcomes, 1):
        outcome = f"FAILED: {error}" if error else "done"
        print(
            f"[{number}/{len(jobs)}] {job.folder.name} {outcome}; time left {time_left.after(job, bool(error))}",
            flush=True,
        )
        failures += [f"{job.folder.name}: {error}"] * bool(error)
    write_report(plan.out)
    if failures:
        raise UserError(f"{len(failures)} runs failed; the same command tries them again:{bullets(failures)}")
