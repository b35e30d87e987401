"""What the dashboards are made of: queries, panels and a frame, on Grafana's Foundation SDK."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, text, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.text import TextMode

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
CLUSTER = 'cluster=~"$cluster"'
OURS = f'{CLUSTER}, namespace=~"$namespace"'

Panel = timeseries.Panel | stat.Panel | text.Panel
Graph = TypeVar("Graph", timeseries.Panel, stat.Panel)
# Expressions by their legends.
Queries = Mapping[str, str]
# A colour, and then each value from which another applies.
Colours = tuple[str, Mapping[float, str]]


def series(name: str, *matchers: str) -> str:
    """A metric of the chosen deployments, or of kube-apiserver in the chosen clusters."""
    scope = CLUSTER if name.startswith("apiserver_") else OURS
    return f"{name}{{{', '.join([scope, *matchers])}}}"


def rate(name: str, *matchers: str, by: str = "") -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({series(name, *matchers)}[$__rate_interval]))"


def mean(histogram: str, *matchers: str, by: str = "") -> str:
    return f"{rate(f'{histogram}_sum', *matchers, by=by)} / ({rate(f'{histogram}_count', *matchers, by=by)} > 0)"


def quantile(share: float, histogram: str, *matchers: str, by: str = "") -> str:
    """It leaves out idle series, whose NaN would take up a place in a `topk`."""
    buckets = rate(f"{histogram}_bucket", *matchers, by=f"{by}, le" if by else "le")
    return f"histogram_quantile({share}, {buckets}) >= 0"


def filled(panel: Graph, title: str, description: str, unit: str, queries: Queries) -> Graph:
    panel.title(title).description(description).unit(unit).datasource(SOURCE)
    for letter, (legend, expression) in zip("ABCDEFGH", queries.items()):
        query = prometheus.Dataquery().ref_id(letter).datasource(SOURCE).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if isinstance(panel, stat.Panel) else query.range())
    return panel


def graph(title: str, description: str, unit: str, queries: Queries, *, stacked: bool = False) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    legend.display_mode(styles.LegendDisplayMode.TABLE).calcs(["lastNotNull", "max"]).sort_by("Last *").sort_desc(True)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    panel = filled(timeseries.Panel(), title, description, unit, queries).span(8).height(9)
    panel.legend(legend).tooltip(tooltip).axis_soft_min(0).no_value("None")
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
    if stacked:
        panel.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL)).fill_opacity(60)
    return panel


def figure(title: str, description: str, unit: str, queries: Queries, colours: Colours, *, see: str = "") -> stat.Panel:
    """The present value, with its name if labels give it one. `see` is the dashboard that a click opens."""
    steps = [model.Threshold(None, colours[0]), *(model.Threshold(*step) for step in colours[1].items())]
    is_named = any("{{" in legend for legend in queries)
    panel = filled(stat.Panel(), title, description, unit, queries).span(6).height(4).no_value("None")
    panel.thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).graph_mode(styles.BigValueGraphMode.NONE)
    panel.text_mode(styles.BigValueTextMode.VALUE_AND_NAME if is_named else styles.BigValueTextMode.VALUE)
    if see:
        url = f"/d/tollgate-{see}?${{__url_time_range}}&${{__all_variables}}"
        panel.data_links([dashboard.DashboardLink(f"Open the {see} dashboard").url(url)])
    return panel


def either(panel: stat.Panel, zero: str, one: str) -> stat.Panel:
    words = {"0": model.ValueMappingResult(text=zero), "1": model.ValueMappingResult(text=one)}
    return panel.mappings([model.ValueMap(options=words)])


def note(title: str, description: str, markdown: str) -> text.Panel:
    return text.Panel().title(title).description(description).mode(TextMode.MARKDOWN).content(markdown)


def choice(label: str, among: str) -> dashboard.QueryVariable:
    """`All` also takes in series without the label, as most Prometheus servers' lack `cluster`."""
    variable = dashboard.QueryVariable(label).label(label.capitalize()).datasource(SOURCE)
    variable.query(f"label_values({among}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    variable.current(model.VariableOption(selected=True, text="All", value="$__all"))
    return variable.multi(True).include_all(True).all_value(".*").sort(model.VariableSort.ALPHABETICAL_ASC)


def frame(
    name: str, description: str, rows: Mapping[str, Sequence[Panel]], *choices: dashboard.QueryVariable
) -> model.Dashboard:
    others = dashboard.DashboardLink("Tollgate").type(model.DashboardLinkType.DASHBOARDS).tags(["tollgate"])
    board = dashboard.Dashboard(f"Tollgate / {name}").uid(f"tollgate-{name.lower().split()[0]}")
    board.description(description).tags(["tollgate"]).time("now-1h", "now").refresh("30s")
    board.tooltip(model.DashboardCursorSync.CROSSHAIR).link(others.include_vars(True).keep_time(True))
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    board.with_variable(choice("cluster", "tollgate_build_info"))
    board.with_variable(choice("namespace", f"tollgate_build_info{{{CLUSTER}}}"))
    for variable in choices:
        board.with_variable(variable)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.build()
    for number, placed in enumerate(built.panels or [], start=1):
        placed.id_val = number
    return built
