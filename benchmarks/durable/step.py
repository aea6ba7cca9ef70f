"""A GRPO step's traffic with a data folder, beside TransferQueue in memory."""

from statistics import median

from verdicts import judge, spread
from versus.rounds import ON_ONE_HOST, THEIRS, run_round

from .common import Plan

ROUNDS = 1
RATIO_MIN = 5


def run_ours(plan: Plan, number: int) -> dict[str, float]:
    folder = plan.folder / str(number)
    figures = run_round(ON_ONE_HOST, ["step"], HEADRACE_DATA_DIR=str(folder))
    assert any(folder.glob("controller/*.journal")), "the data folder was not used"
    return figures


def run(plan: Plan) -> bool:
    # Theirs takes long, so each of its rounds stands between two of ours.
    ours, theirs = [run_ours(plan, 0)], []
    for number in range(1, plan.rounds + 1):
        theirs.append(run_round(THEIRS, ["step"]))
        ours.append(run_ours(plan, number))
    for work in ["step", "trajectory_put", "micro_batch_get", "micro_batch_put"]:
        mine, other = (spread(1e3 * figures[work] for figures in side) for side in (ours, theirs))
        print(f"{work}, ms: Headrace {mine}, TransferQueue {other}")
    ratio = median(it["step"] for it in theirs) / median(it["step"] for it in ours)
    return judge(f"  the step is {ratio:.1f} times faster", f"at least {RATIO_MIN}", ratio >= RATIO_MIN)
