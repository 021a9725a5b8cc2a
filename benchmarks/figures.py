"""The result files behind the guide's tables."""

from pathlib import Path

import pandas as pd

FIGURES = Path(__file__).parents[1] / "nbs" / "guide" / "figures"


def keep(rows, path, key):
    """Put `rows` in a CSV file, in place of earlier ones that have the same values in the columns `key`."""
    table = pd.concat([*([pd.read_csv(path)] if path.exists() else []), pd.DataFrame(rows).round(4)], ignore_index=True)
    table[~table[key].fillna("").duplicated(keep="last")].to_csv(path, index=False)
