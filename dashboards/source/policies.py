"""What each policy costs and decides, and whether the right ones are loaded."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from kit import Panel, choice, figure, frame, graph, mean, quantile, rate, series

CHOSEN = 'policy=~"$policy"'
DURATION = "tollgate_policy_duration_seconds"
VERDICTS = "tollgate_policy_evaluations_total"


def loading() -> list[Panel]:
    return [
        figure(
            "Broken policies",
            "Their latest version does not compile. The last good one, or else the failurePolicy, is in force.",
            "none",
            {"{{policy}}": f"max by (policy) ({series('tollgate_policy_broken', CHOSEN)}) > 0"},
            ("green", {1: "red"}),
        ),
        figure(
            "Processes with stale files",
            "Their policy files do not load, so the last good set is in force.",
            "none",
            {"stale": f"sum({series('tollgate_policy_files_stale')})"},
            ("green", {1: "red"}),
        ),
        figure(
            "Policies missing from their pool",
            "They are routed to a pool whose workers do not have them. All pools need the same files.",
            "none",
            {"missing": f"max({series('tollgate_unheld_policies')})"},
            ("green", {1: "red"}),
        ),
        figure(
            "Policies", "Loaded, of all pools.", "none", {"all": f"max({series('tollgate_policies')})"}, ("text", {})
        ),
        graph(
            "Policy versions",
            "Processes by the hash of the policies in force. A change marks a reload; two that last, a split.",
            "none",
            {"{{version}}": f"count by (version) ({series('tollgate_policy_set_info')})"},
            stacked=True,
        ),
        graph(
            "Load errors",
            "Policy versions that did not compile, and reloads of files that failed.",
            "cps",
            {
                "policies": rate("tollgate_policy_load_errors_total"),
                "files": rate("tollgate_policy_file_reloads_total", 'result="failure"'),
            },
        ),
        graph(
            "Watch age",
            "Time since every watch of the cluster showed that it was current. Up to 15 s is usual.",
            "s",
            {"{{instance}}": f"topk(10, {series('tollgate_cluster_state_age_seconds')})"},
        ),
    ]


def cost() -> list[Panel]:
    return [
        graph(
            "Mean time",
            "The ten slowest policies, for one review.",
            "s",
            {"{{policy}}": f"topk(10, {mean(DURATION, CHOSEN, by='policy')})"},
        ),
        graph(
            "p99 time",
            "It shows a policy that is slow for a few objects only.",
            "s",
            {"{{policy}}": f"topk(10, {quantile(0.99, DURATION, CHOSEN, by='policy')})"},
        ),
        graph(
            "Cores used",
            "The ten policies that take most of the workers' time.",
            "none",
            {"{{policy}}": f"topk(10, {rate(f'{DURATION}_sum', CHOSEN, by='policy')} > 0)"},
            stacked=True,
        ),
    ]


def verdicts() -> list[Panel]:
    def top(title: str, description: str, words: str) -> Panel:
        counts = rate(VERDICTS, CHOSEN, f'verdict=~"{words}"', by="policy, verdict")
        return graph(title, description, "reqps", {"{{verdict}}: {{policy}}": f"topk(10, {counts} > 0)"}).span(12)

    every = {"{{verdict}}": rate(VERDICTS, CHOSEN, by="verdict")}
    return [
        top("Denials", "The ten policies that deny most.", "deny"),
        top("Errors and timeouts", "The policy could not judge, so its failurePolicy did.", "error|timeout"),
        top(
            "Warnings, audit findings and mutations",
            "What policies do to requests that they allow.",
            "warn|audit|mutate",
        ),
        graph("All verdicts", "One for each policy that a review applies to.", "ops", every, stacked=True).span(12),
    ]


def build() -> Dashboard:
    rows = {"Cost": cost(), "Verdicts": verdicts(), "Loading": loading()}
    policy = choice("policy", series("tollgate_policy_broken"))
    return frame("Policies", "What each policy costs and decides, and whether it loads.", rows, policy)
