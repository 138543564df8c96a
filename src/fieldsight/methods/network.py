"""Which backbone a classifier stands on, and in which precision."""

from dataclasses import replace

from fieldsight.methods.device_options import check_device_options
from fieldsight.methods.job import Job, Network
from fieldsight.methods.racing import Race
from fieldsight.methods.trials import ALLOWED_LOSS, SCORED_IMAGES, Bench
from fieldsight.nets.catalogue import DEFAULT_BACKBONE, Backbone


def choose_network(job: Job) -> Network:
    """Only a stated budget opens the choice. Without one, `auto` is fp32, and nothing is measured."""
    check_device_options(job.latency, job.precision, job.prune)
    bench = Bench(job)
    if job.latency is not None:
        return Race(bench, job.latency).run().network
    exact = bench.exact(Backbone(job.backbone or DEFAULT_BACKBONE, width=1 - (job.prune or 0)))
    if job.precision != "int8":
        return bench.network(exact)
    for rounded in bench.rounded(exact):
        if bench.loss(rounded, SCORED_IMAGES) < ALLOWED_LOSS:
            chosen = rounded
            break
    else:
        chosen = exact
    return replace(bench.network(chosen), findings=[bench.int8_finding(rounded, SCORED_IMAGES)])
