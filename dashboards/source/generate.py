"""Writes each dashboard as JSON into the folder that is named."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

import overview
import policies
import pools
import quotas


def main(folder: Path) -> None:
    for module in (overview, policies, pools, quotas):
        board = json.loads(JSONEncoder().encode(module.build()))
        # A line for each panel keeps the files short and their changes readable.
        panels = ",\n".join(json.dumps(panel) for panel in board.pop("panels"))
        text = f'{json.dumps(board).removesuffix("}")}, "panels": [\n{panels}\n]}}\n'
        (folder / f"{module.__name__}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
