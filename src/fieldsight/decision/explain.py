"""Why a promise is weaker than the goal, and what would mend it."""

from fieldsight.decision.goal import Promise
from fieldsight.decision.policy import Policy
from fieldsight.findings import Finding, counted
from fieldsight.stats.bounds import trials_needed


def explain(promise: Promise, policy: Policy) -> list[Finding]:
    asked, supported = promise.claim(promise.target), promise.claim(promise.bound)
    groups = counted(promise.groups, "group")
    findings = []
    if promise.cross_fitted:
        message = (
            f"Validation alone has too few groups to show that {asked}, so the evidence ({groups}) is "
            "cross-fitted: it includes training images, each scored by a model that never saw its group."
        )
        findings.append(Finding("cross_fitted", message))
    if promise.kind == "review" and promise.target and not promise.threshold:
        message = (
            f"{groups} are too few to set a threshold and still show that {asked}, so no image goes to "
            f"review as uncertain. It takes {trials_needed(1 - promise.target):,} groups."
        )
        findings.append(Finding("too_little_evidence", message))
    if promise.certified:
        return findings
    if promise.more_needed:
        message = (
            f"Not certified that {asked}. With the most careful threshold, {groups} certify only that "
            f"{supported}. Collect {counted(promise.more_needed, 'more group')}, then run recalibrate."
        )
        return [*findings, Finding("too_little_evidence", message)]
    if promise.kind == "auto_accuracy":
        message = (
            f"Not certified that {asked}: even the most confident of {groups} are too few or too often "
            "wrong. Lower --auto-accuracy, or add data."
        )
        return [*findings, Finding("goal_out_of_reach", message)]
    earlier = policy.promises[: policy.promises.index(promise)]
    rivals = [other for other in earlier if (other.kind == "auto_accuracy") == (promise.kind == "review")]
    message = (
        f"The goals conflict. Making sure that {' and '.join(other.claim(other.target) for other in rivals)} "
        f"comes first, and leaves only that {supported}, where the goal was that {asked}. "
        "Ease one goal, or improve the model."
    )
    return [*findings, Finding("goals_conflict", message)]
