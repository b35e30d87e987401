"""The dashboard to open when paged: the cause first, then the budget, then kube-apiserver's view."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from kit import Panel, either, figure, frame, graph, mean, note, quantile, rate, series

REQUESTS = "tollgate_requests_total"
DURATION = "tollgate_request_duration_seconds"
STAGES = "tollgate_request_stage_duration_seconds"
SLOW = "tollgate_requests_over_objective_total"
FALLBACKS = "tollgate_fallbacks_total"
WEBHOOKS = 'name=~".*[.]tollgate[.]dev"'
CALLS = "apiserver_admission_webhook_admission_duration_seconds"

ADVICE = """\
| Longest stage, or cause of fallbacks | Look at | Then |
| --- | --- | --- |
| `evaluation`, `policy timeout` | Slowest policy | Revert it, give it a `timeout`, or move it to a `pool` of its own |
| `queue`, `grpc`, `overloaded`, `pool timeout` | Most saturated pool | Raise `maxReplicas`, unless one policy is the cost |
| `policy lookup` | Firing alerts | Restore the registry or service that policies ask |
| `pool no_workers` | Smallest pool | Read its pods' events and logs |
| `ledger` | Redis | Restore it. Until then, quotas and limits fall to their `failurePolicy`. |
| `gateway` | CPU, below | Add gateways |
"""


def causes() -> list[Panel]:
    refused = rate("tollgate_refused_requests_total", 'code=~"408|503"')
    failed = rate(REQUESTS, 'outcome="failed_closed"')
    # Some alerts have neither label.
    scope = 'cluster=~"$cluster|", namespace=~"$namespace|"'
    firing = f'ALERTS{{{scope}, alertname=~"Tollgate.*", alertstate="firing"}}'
    redis = figure(
        "Redis",
        "Down if the breaker of any gateway or controller is open. None without --redis.",
        "none",
        {"Redis": f"min({series('tollgate_redis_up')})"},
        ("text", {0: "red", 1: "green"}),
        see="quotas",
    )
    return [
        figure(
            "Within the objective",
            "The share of reviews answered within --latency-objective.",
            "percentunit",
            {"within": f"1 - {rate(SLOW)} / ({rate(REQUESTS)} > 0)"},
            ("text", {0: "red", 0.9: "orange", 0.99: "green"}),
        ).decimals(2),
        figure(
            "Available",
            "The share of requests that were not refused for an outage, an overload or a timeout.",
            "percentunit",
            {"available": f"1 - ({failed} + {refused}) / ({rate(REQUESTS)} + {refused} > 0)"},
            ("text", {0: "red", 0.99: "orange", 0.999: "green"}),
        ).decimals(2),
        figure(
            "Longest stage of slow reviews",
            "The stage that took longest in most of the reviews over the objective.",
            "reqps",
            {"{{stage}}": f"topk(1, {rate(SLOW, by='stage')} > 0)"},
            ("green", {0: "orange"}),
        ),
        figure(
            "Main cause of fallbacks",
            "Why a failurePolicy most often decides in place of a policy.",
            "reqps",
            {"{{source}} {{cause}}": f"topk(1, {rate(FALLBACKS, by='source, cause')} > 0)"},
            ("green", {0: "red"}),
        ),
        figure(
            "Slowest policy",
            "The policy with the longest mean time for one review.",
            "s",
            {"{{policy}}": f"topk(1, {mean('tollgate_policy_duration_seconds', by='policy')})"},
            ("green", {0.001: "orange", 0.01: "red"}),
            see="policies",
        ),
        figure(
            "Most saturated pool",
            "Reviews being evaluated or waiting, for each core. Past 1, the pool is too small.",
            "none",
            {"pool {{pool}}": f"topk(1, avg by (pool) ({series('tollgate_worker_saturation')}))"},
            ("green", {0.7: "orange", 1: "red"}),
            see="pools",
        ).decimals(2),
        figure(
            "Smallest pool",
            "The fewest workers that any gateway has for a pool. None under `tollgate serve`.",
            "none",
            {"pool {{pool}}": f"bottomk(1, min by (pool) ({series('tollgate_pool_workers')}))"},
            ("text", {0: "red", 1: "orange", 2: "green"}),
            see="pools",
        ),
        either(redis, "Down", "Up"),
        note("What to do", "The runbook has the steps in full.", ADVICE).span(16).height(8),
        figure(
            "Firing alerts",
            "Each has an entry of its name in the runbook.",
            "none",
            {"{{alertname}}": f"count by (alertname) ({firing})"},
            ("green", {0: "red"}),
        )
        .span(8)
        .height(8),
    ]


def budget() -> list[Panel]:
    return [
        graph(
            "Latency",
            "From a review's headers to its answer, against --latency-objective.",
            "s",
            {
                "p50": quantile(0.5, DURATION),
                "p99": quantile(0.99, DURATION),
                "p99.9": quantile(0.999, DURATION),
                "objective": f"min({series('tollgate_latency_objective_seconds')})",
            },
        ),
        graph(
            "Where the time goes",
            "The mean review, by stage. Of pools that are called at once, the slowest counts.",
            "s",
            {"{{stage}}": f"{rate(f'{STAGES}_sum', by='stage')} / on () group_left () ({rate(REQUESTS)} > 0)"},
            stacked=True,
        ),
        graph(
            "p99 by stage",
            "Among the reviews that went through the stage.",
            "s",
            {"{{stage}}": quantile(0.99, STAGES, by="stage")},
        ),
        graph(
            "Over the objective",
            "Slow reviews by their longest stage, and those in which --budget stopped something.",
            "reqps",
            {"{{stage}}": rate(SLOW, by="stage"), "cut by the budget": rate("tollgate_requests_cut_total")},
        ),
        graph(
            "Latency burn rate",
            "How many times faster than allowed the error budget is being spent. It needs the recording rules.",
            "none",
            {"{{window}}": f"max by (window) ({series('tollgate:latency_burn:ratio')})"},
        ),
        graph(
            "Availability burn rate",
            "How many times faster than allowed the error budget is being spent. It needs the recording rules.",
            "none",
            {"{{window}}": f"max by (window) ({series('tollgate:availability_burn:ratio')})"},
        ),
    ]


def traffic() -> list[Panel]:
    return [
        graph(
            "Reviews",
            "By phase and outcome.",
            "reqps",
            {"{{phase}} {{outcome}}": f"{rate(REQUESTS, by='phase, outcome')} > 0"},
            stacked=True,
        ),
        graph(
            "Fallbacks",
            "Reviews in which a failurePolicy decided. The decision log names the policies.",
            "reqps",
            {"{{decision}}: {{source}} {{cause}}": f"{rate(FALLBACKS, by='decision, source, cause')} > 0"},
        ),
        graph(
            "Unanswered requests",
            "HTTP errors, to which the webhook's own failurePolicy applies, and calls that were lost.",
            "reqps",
            {
                "HTTP {{code}}": f"{rate('tollgate_refused_requests_total', by='code')} > 0",
                "caller left": rate("tollgate_abandoned_requests_total"),
                "connections dropped": rate("tollgate_dropped_connections_total", 'listener="https"'),
            },
        ),
    ]


def violations() -> list[Panel]:
    def worst(metric: str, label: str) -> dict[str, str]:
        return {"{{" + label + "}}": f"topk(20, max by ({label}) ({series(metric)}))"}

    needs = "Violations among the stored objects. It needs --reports."
    left_out = f"max({series('tollgate_report_left_out_results')})"
    return [
        graph("Violations by policy", needs, "none", worst("tollgate_report_policy_violations", "policy")),
        graph(
            "Violations by namespace", needs, "none", worst("tollgate_report_namespace_violations", "object_namespace")
        ),
        graph(
            "Results left out of reports",
            "They are counted and not listed. Raise --reports-max-bytes to list them.",
            "none",
            {"results": left_out},
        ),
    ]


def apiserver() -> list[Panel]:
    errors = rate("apiserver_admission_webhook_rejection_count", WEBHOOKS, 'error_type!="no_error"', by="name")
    return [
        graph(
            "Latency on both sides",
            "The gap is the network, TLS and kube-apiserver's own encoding. Its lowest bucket is 5 ms, so trust the means.",
            "s",
            {
                "mean, kube-apiserver": mean(CALLS, WEBHOOKS),
                "mean, tollgate": mean(DURATION),
                "p99, kube-apiserver": quantile(0.99, CALLS, WEBHOOKS),
                "p99, tollgate": quantile(0.99, DURATION),
            },
        ),
        graph(
            "Calls on both sides",
            "Calls that kube-apiserver makes and tollgate does not answer are lost on the way.",
            "reqps",
            {"made by kube-apiserver": rate(f"{CALLS}_count", WEBHOOKS), "answered by tollgate": rate(REQUESTS)},
        ),
        graph(
            "Failed calls",
            "kube-apiserver got no usable answer, and applied the webhook's failurePolicy.",
            "reqps",
            {
                "closed: {{name}}": errors,
                "open: {{name}}": rate("apiserver_admission_webhook_fail_open_count", WEBHOOKS, by="name"),
            },
        ),
    ]


def processes() -> list[Panel]:
    def by_role(expression: str) -> str:
        return f"({expression}) * on (cluster, job, instance) group_left (role) topk by (cluster, job, instance) (1, {builds})"

    builds, each = series("tollgate_build_info"), "{{role}} {{instance}}"
    cpu = f"rate({series('tollgate_process_cpu_seconds_total')}[$__rate_interval])"
    descriptors = f"{series('tollgate_process_open_fds')} / {series('tollgate_process_max_fds')}"
    expiry = f"min by (file) ({series('tollgate_certificate_expiry_timestamp_seconds')}) - time()"
    return [
        graph("CPU", "Cores in use.", "none", {each: by_role(cpu)}),
        graph("Memory", "Resident.", "bytes", {each: by_role(series("tollgate_process_resident_memory_bytes"))}),
        graph("File descriptors", "Open, as a share of the limit.", "percentunit", {each: by_role(descriptors)}),
        graph(
            "Processes",
            "By command and version.",
            "none",
            {"{{role}} {{version}}": f"count by (role, version) ({builds})"},
        ),
        graph("Certificates", "Time until the first one expires.", "dtdurations", {"{{file}}": expiry}),
        graph(
            "Dropped log lines",
            "A log's stream is blocked or closed. Admission goes on.",
            "cps",
            {"{{log}}": rate("tollgate_log_dropped_lines_total", by="log")},
        ),
    ]


def build() -> Dashboard:
    rows = {
        "What is wrong": causes(),
        "The latency budget": budget(),
        "Traffic": traffic(),
        "Violations": violations(),
        "As kube-apiserver sees it": apiserver(),
        "Processes": processes(),
    }
    return frame("Overview and budget", "Names the slow policy, the saturated pool or the failing Redis.", rows)
