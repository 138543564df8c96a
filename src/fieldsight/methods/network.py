"""Which backbone a classifier stands on."""

from fieldsight.methods.job import Job, Network
from fieldsight.nets.catalogue import DEFAULT_BACKBONE, Backbone, backbone_graph


def choose_network(job: Job) -> Network:
    backbone = Backbone(job.backbone or DEFAULT_BACKBONE)
    return Network(backbone.name, "fp32", job.extractor(backbone_graph(backbone), backbone.size))
