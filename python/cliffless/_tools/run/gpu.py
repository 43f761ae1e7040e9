"""What `cliffless run --gpu` says of the calls that it tried to replace."""

from cliffless._tools.report import count, duration
from cliffless.torch._gpu import adoption


def lines() -> list[str]:
    """A headline, and then each kind of call, the largest gain first."""
    accounts = sorted(adoption.accounts.values(), key=lambda account: -account.saved_seconds)
    if not accounts:
        return ["GPU: no call was of a kind that cliffless has a candidate for."]
    adopted = [account for account in accounts if account.verdict.candidate]
    saved = duration(sum(account.saved_seconds for account in adopted))
    found = [
        f"GPU: {len(adopted)} of {count(len(accounts), 'kind')} of call were replaced, which "
        f"saved an estimated {saved}. Checking took {duration(adoption.checking_seconds)}."
    ]
    for account in adopted:
        candidate, _, stock, ours, _ = account.verdict
        calls = count(account.calls, "call")
        found.append(f"  {stock / ours:.2f}× by the {candidate}, {calls}: {account.kind}")
    left = (account for account in accounts if not account.verdict.candidate)
    return found + [f"  left, since {each.verdict.note}: {each.kind}" for each in left]
