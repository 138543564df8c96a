"""evaluate in Python beside rapidstats and scikit-learn. Each contender runs in a process of its own."""

import json
import sys
import time

import numpy as np

RESAMPLES = 1000


def binary(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    truth = rng.random(rows) < 0.05
    return truth, rng.normal(1.5 * truth)


def thousand_classes(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.arange(rows) % 1000)
    values = rng.normal(size=(rows, 1000))
    values[np.arange(rows), truth] += rng.normal(4, 1, rows)
    np.exp(values, out=values)
    values /= values.sum(axis=1, keepdims=True)
    return truth, values


def timed(contender: str, task: str, rows: int) -> float:
    truth, values = binary(rows) if task == "binary" else thousand_classes(rows)
    if contender == "fieldsight":
        from fieldsight import evaluate

        start = time.perf_counter()
        if task == "binary":
            evaluate({"label": truth.astype(int), "score": values}, positive="1", resamples=RESAMPLES)
        else:
            evaluate({"label": truth, **{f"prob.{k}": column for k, column in enumerate(values.T)}})
    elif contender == "rapidstats":
        import rapidstats

        start, bootstrap = time.perf_counter(), rapidstats.Bootstrap(iterations=RESAMPLES, seed=0)
        bootstrap.roc_auc(truth, values)
        bootstrap.average_precision(truth, values)
    else:
        from sklearn import metrics

        start, rng = time.perf_counter(), np.random.default_rng(0)
        for _ in range(RESAMPLES if task == "binary" else 0):
            drawn = rng.integers(rows, size=rows)
            metrics.roc_auc_score(truth[drawn], values[drawn])
            metrics.average_precision_score(truth[drawn], values[drawn])
        if task != "binary":
            choice = values.argmax(axis=1)
            metrics.confusion_matrix(truth, choice)
            metrics.precision_recall_fscore_support(truth, choice)
            metrics.top_k_accuracy_score(truth, values, k=5)
            metrics.log_loss(truth, values)
            metrics.roc_auc_score(truth, values, multi_class="ovr")
    return time.perf_counter() - start


if len(sys.argv) > 1:
    print(json.dumps(timed(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
else:
    from common import DATA, FIELDSIGHT, PEER_PYTHON, header, row, run

    header("task", "rows", "contender", "seconds", "peak MB", "times ours")
    for task, rows, peers in (
        ("binary", 100_000, ("rapidstats", "scikit-learn")),
        ("binary", 1_000_000, ()),
        ("binary", 10_000_000, ()),
        ("1,000 classes", 50_000, ("scikit-learn",)),
    ):
        runs = {
            name: run(PEER_PYTHON if name in peers else sys.executable, __file__, name, task, rows)
            for name in ("fieldsight", *peers)
        }
        for name, done in runs.items():
            row(
                task,
                f"{rows:,}",
                name,
                f"{done.json():.2f}",
                f"{done.peak_mb:.0f}",
                f"{done.json() / runs['fieldsight'].json():.1f}",
            )
    whole = run(FIELDSIGHT, "evaluate", DATA / "predictions" / "cifar10-vgg.csv")
    row(
        "10 classes, whole command",
        "10,000",
        "fieldsight",
        f"{whole.seconds:.2f}",
        f"{whole.peak_mb:.0f}",
        "",
    )
