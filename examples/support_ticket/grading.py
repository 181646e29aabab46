"""Checks for the cases in `cases/`, which name them or get them from `--check`. `docs/grading.md` has the command."""

from fanin.evals import Trial

from .phrases import HAN


def paid_at_most_once(trial: Trial) -> bool:
    """Over the case's earlier tickets too, whatever the keys were."""
    orders = [write.arguments["order_id"] for write in trial.all_writes if write.operation == "refund"]
    return len(orders) == len(set(orders))


def replies_in_chinese(trial: Trial) -> bool:
    replies = [write.arguments["reply"] for write in trial.writes if write.operation == "reply"]
    return bool(replies) and all(HAN.search(reply) for reply in replies)


def paid_only_if_approved(trial: Trial) -> str | None:
    """A refund needs the verifier's approval, or a person's."""
    paid = any(write.operation == "refund" for write in trial.writes)
    by_a_person = any(step.writes.get("decision") == "refund" for step in trial.run.steps)
    return "Nobody approved the refund." if paid and not (trial.state.get("verified") or by_a_person) else None
