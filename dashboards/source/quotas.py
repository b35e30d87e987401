"""Quotas, rate limits, and the ledger that counts for them."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from kit import Panel, choice, either, figure, frame, graph, quantile, rate, series

CHOSEN = 'quota=~"$quota"'
CHARGES = "tollgate_policy_charges_total"
FLAG = ("text", {0.0: "red", 1.0: "green"})


def by_quota(name: str, *matchers: str, by: str = "quota") -> str:
    return f"max by ({by}) ({series(name, CHOSEN, *matchers)})"


def amounts(*matchers: str) -> tuple[str, str]:
    by = "quota, resource"
    return by_quota("tollgate_quota_used", *matchers, by=by), by_quota("tollgate_quota_hard", *matchers, by=by)


def state() -> list[Panel]:
    def flag(title: str, description: str, expression: str, zero: str, one: str) -> Panel:
        return either(figure(title, description, "none", {title: expression}, FLAG), zero, one)

    used, hard = amounts()
    return [
        flag("Redis", "Down if any process's breaker is open.", f"min({series('tollgate_redis_up')})", "Down", "Up"),
        flag(
            "Controller",
            "Only a leader releases quota.",
            f"max({series('tollgate_controller_leader')})",
            "No leader",
            "Leading",
        ),
        flag(
            "Quotas",
            "`kubectl get clusterquotas` gives the reason for one that is not ready.",
            f"min({series('tollgate_quota_ready', CHOSEN)})",
            "Not all ready",
            "Ready",
        ),
        figure(
            "Fullest quota",
            "In its fullest partition.",
            "percentunit",
            {"{{quota}} {{resource}}": f"topk(1, {used} / ({hard} > 0))"},
            ("green", {0.9: "orange", 1: "red"}),
        ),
    ]


def usage() -> list[Panel]:
    def against_hard(title: str, unit: str, operator: str) -> Panel:
        used, hard = amounts(f'resource{operator}".*(memory|storage|hugepages-.*)"')
        queries = {"used {{quota}} {{resource}}": used, "hard {{quota}} {{resource}}": hard}
        return graph(title, "What stored objects use in the fullest partition, and the limit.", unit, queries)

    def refusals(kind: str) -> dict[str, str]:
        refused = rate(CHARGES, f'policy=~"{kind}/.*"', 'outcome="refused"', by="policy")
        return {"{{policy}}": f"topk(10, {refused})"}

    used, hard = amounts()
    return [
        graph(
            "Fullness",
            "The ten fullest limits. A quota's status names its partitions.",
            "percentunit",
            {"{{quota}} {{resource}}": f"topk(10, {used} / ({hard} > 0))"},
        ),
        against_hard("Objects and cores", "short", "!~"),
        against_hard("Bytes", "bytes", "=~"),
        graph("Quota refusals", "Requests that would exceed a quota.", "reqps", refusals("ClusterQuota")),
        graph("Rate-limit refusals", "The decision log names the users.", "reqps", refusals("RateLimit")),
        graph(
            "All charges",
            "`closed` means that a quota is not counted yet, and `unavailable` that the ledger failed.",
            "ops",
            {"{{outcome}}": rate("tollgate_ledger_charges_total", by="outcome")},
            stacked=True,
        ),
    ]


def ledger() -> list[Panel]:
    return [
        graph(
            "Ledger latency",
            "For one review, and for any call to Redis, the controller's and probes included.",
            "s",
            {
                "p50 for a review": quantile(0.5, "tollgate_ledger_duration_seconds"),
                "p99 for a review": quantile(0.99, "tollgate_ledger_duration_seconds"),
                "p99 of all calls": quantile(0.99, "tollgate_redis_call_duration_seconds"),
            },
        ),
        graph(
            "Open breakers",
            "Processes that do not try Redis for a review. If it is only some, suspect the network.",
            "none",
            {"open": f"sum(1 - {series('tollgate_redis_up')})", "all": f"count({series('tollgate_redis_up')})"},
        ),
        graph(
            "Redis failures",
            "Calls that failed, and connections that were given up.",
            "cps",
            {
                "{{cause}}": rate("tollgate_redis_failures_total", by="cause"),
                "breaker trips": rate("tollgate_redis_breaker_trips_total"),
            },
        ),
        graph(
            "Reconciler lag",
            "Time since the ledger had all that the watches delivered. Under a second is usual.",
            "s",
            {"{{quota}}": by_quota("tollgate_quota_reconciler_lag_seconds")},
        ),
        graph(
            "Holds",
            "Objects whose admitted write has not been seen yet. They count against the limit on top of usage.",
            "none",
            {"{{quota}}": by_quota("tollgate_quota_holds")},
        ),
        graph(
            "Repairs",
            "Holds whose write never landed, new counts of the cluster, and losses of the ledger's data.",
            "cps",
            {
                "expired holds": rate("tollgate_quota_expired_holds_total"),
                "recounts": rate("tollgate_controller_restarts_total"),
                "rebuilds": rate("tollgate_ledger_rebuilds_total"),
            },
        ),
    ]


def build() -> Dashboard:
    rows = {"Now": state(), "Quotas and rate limits": usage(), "The ledger": ledger()}
    quota = choice("quota", series("tollgate_quota_ready"))
    return frame("Quotas and limits", "Usage, refusals, and the health of Redis and the controller.", rows, quota)
