"""The load on each pool, its size, and what fails in it."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from kit import Panel, choice, frame, graph, quantile, rate, series

CHOSEN = 'pool=~"$pool"'
CALLS = "tollgate_pool_call_duration_seconds"


def by_pool(aggregate: str, name: str) -> str:
    return f"{aggregate} by (pool) ({series(name, CHOSEN)})"


def load() -> list[Panel]:
    return [
        graph(
            "Saturation",
            "Reviews being evaluated or waiting, for each core. Past 1, it tells by how much the pool is too small.",
            "none",
            {
                "pool {{pool}}": by_pool("avg", "tollgate_worker_saturation"),
                "busiest of {{pool}}": by_pool("max", "tollgate_worker_saturation"),
            },
        ),
        graph(
            "Call latency",
            "As gateways see it, with queueing and retries.",
            "s",
            {
                "p50 {{pool}}": quantile(0.5, CALLS, CHOSEN, by="pool"),
                "p99 {{pool}}": quantile(0.99, CALLS, CHOSEN, by="pool"),
            },
        ),
        graph(
            "Calls",
            "The pool without a name stands for those that --workers does not list.",
            "reqps",
            {"pool {{pool}}": f"{rate(f'{CALLS}_count', CHOSEN, by='pool')} > 0"},
            stacked=True,
        ),
    ]


def size() -> list[Panel]:
    def scalers(figure: str) -> str:
        scaler = series(f"kube_horizontalpodautoscaler_{figure}_replicas", 'horizontalpodautoscaler=~".*-worker-$pool"')
        return f"max by (horizontalpodautoscaler) ({scaler} and on (cluster, namespace) tollgate_build_info)"

    return [
        graph(
            "Workers",
            "The fewest that any gateway is connected to, and the most that any has ejected.",
            "none",
            {
                "connected in {{pool}}": by_pool("min", "tollgate_pool_workers"),
                "ejected in {{pool}}": by_pool("max", "tollgate_pool_ejected_workers"),
            },
        ),
        graph(
            "Autoscalers",
            "Replicas against the maximum. It needs kube-state-metrics.",
            "none",
            {
                "current {{horizontalpodautoscaler}}": scalers("status_current"),
                "desired {{horizontalpodautoscaler}}": scalers("status_desired"),
                "maximum {{horizontalpodautoscaler}}": scalers("spec_max"),
            },
        ),
        graph(
            "In flight",
            "Calls that workers have, and calls that wait in gateways.",
            "none",
            {
                "sent to {{pool}}": by_pool("sum", "tollgate_pool_calls_in_flight"),
                "waiting for {{pool}}": by_pool("sum", "tollgate_pool_calls_queued"),
            },
        ),
    ]


def trouble() -> list[Panel]:
    def by_cause(title: str, description: str, name: str, unit: str = "reqps") -> Panel:
        return graph(title, description, unit, {"{{cause}} {{pool}}": rate(name, CHOSEN, by="pool, cause")}).span(6)

    shed = {
        "by gateways: {{cause}} {{pool}}": rate("tollgate_pool_shed_total", CHOSEN, by="pool, cause"),
        "by workers: {{pool}}": rate("tollgate_worker_shed_total", CHOSEN, by="pool"),
    }
    return [
        by_cause("Failed calls", "The pool's policies fell to their failurePolicy.", "tollgate_pool_failures_total"),
        graph("Shed", "Work that was given up for lack of capacity.", "reqps", shed).span(6),
        by_cause("Retries", "Calls that were sent to another worker.", "tollgate_pool_retries_total"),
        by_cause("Ejections", "Workers that were taken out of use.", "tollgate_pool_ejections_total", "cps"),
    ]


def build() -> Dashboard:
    rows = {"Load": load(), "Size": size(), "Failures": trouble()}
    pool = choice("pool", series("tollgate_pool_calls_in_flight"))
    return frame("Pools and autoscaling", "The load, size and failures of each worker pool.", rows, pool)
