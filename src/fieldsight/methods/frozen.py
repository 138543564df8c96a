"""The default classifier: a frozen backbone and a head."""

from fieldsight.methods.classifier import Classifier, fit_classifier
from fieldsight.methods.job import Job, Network


def fit_frozen(job: Job, network: Network) -> tuple[Network, Classifier]:
    return network, fit_classifier(job.train.dataset, network.extractor, job.imbalance, job.seed)
