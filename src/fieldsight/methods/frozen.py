"""The default classifier: a frozen backbone and a head."""

from dataclasses import replace

import numpy as np

from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding
from fieldsight.graphs.quantise import with_int8_weights
from fieldsight.methods.classifier import Classifier, fit_classifier, fit_plain, taking_turns
from fieldsight.methods.hardening import copies_for, fit_hardened, fold_loss, gain, probes
from fieldsight.methods.job import Job, Network
from fieldsight.methods.kernel_head import Recipe
from fieldsight.nets.catalogue import DEFAULT_BACKBONE, Backbone, backbone_graph
from fieldsight.runtime.session import Session

# In TrashNet's folds EfficientNet-B0 gained no more than this one, and took 1.6 times as long.
LARGER = Backbone("mobilenetv3_large_100.ra_in1k")
TRIAL_IMAGES, TRIAL_COPIES = 400, 3
OVERHEAD = 1.5  # from pixels to decision, over the backbone alone


def fit_frozen(job: Job, network: Network) -> tuple[Network, Classifier]:
    if job.robust:
        network, classifier = _fit_robust(job, network)
    else:
        classifier = fit_classifier(job.train.dataset, network.extractor, job.imbalance, job.seed)
    if network.precision == "int8":
        classifier = replace(classifier, graph=with_int8_weights(classifier.graph))
    return network, classifier


def _fit_robust(job: Job, network: Network) -> tuple[Network, Classifier]:
    train, seed = job.train.dataset, job.seed
    plain = fit_plain(train, network.extractor, job.imbalance, seed, probes(seed))
    if not (job.backbone or job.prune) and (network.name, network.precision) == (DEFAULT_BACKBONE, "fp32"):
        network = _weighed(job, network)
    hardened = fit_hardened(train, network.extractor, plain.head.recipe, copies_for(len(train)), seed, plain)
    classifier = hardened.classifier(network.extractor, seed)
    figures, findings = gain(plain, hardened, seed)
    summary = replace(classifier.summary, choices={**classifier.summary.choices, "robust": True, **figures})
    return network, replace(classifier, summary=summary, notes=tuple(findings))


def _weighed(job: Job, network: Network) -> Network:
    """The larger backbone, if it fits the budget and does better in a trial on some training images."""

    def noted(chosen: Network, message: str) -> Network:
        return replace(chosen, findings=[*chosen.findings, Finding("robust_backbone", message)])

    try:
        graph = backbone_graph(LARGER)
    except FieldsightError as error:
        return noted(network, f"--robust could not weigh a larger backbone. {error}")
    larger = Network(LARGER.name, "fp32", job.extractor(graph, LARGER.size))
    ms = OVERHEAD * Session(graph, ["features"]).latency(np.zeros((LARGER.size, LARGER.size, 3), np.uint8))
    if ms > job.budget_ms:
        return noted(
            network,
            f"--robust left out {LARGER.name}: about {ms:.1f} ms is over the budget of {job.budget_ms:g}.",
        )
    train = job.train.dataset
    trial = train.take(
        taking_turns(train.labels().codes, max(TRIAL_IMAGES, len(train.labels().names)), job.seed)
    )
    small, large = (
        fold_loss(fit_hardened(trial, candidate.extractor, Recipe(), TRIAL_COPIES, job.seed))
        for candidate in (network, larger)
    )
    chosen = larger if large < small else network
    return noted(
        chosen,
        f"--robust took {chosen.name}. On {len(trial):,} training images, clean and corrupted, log loss in "
        f"folds was {small:.3f} with {network.name} and {large:.3f} with the larger {LARGER.name}.",
    )
