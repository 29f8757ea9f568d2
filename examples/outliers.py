"""Outliers: an isolation forest finds odd rows with no target, and SHAP values say what is odd about them."""

import numpy as np
import pandas as pd

from ensemble_kit import IsolationForest

random = np.random.default_rng(0)
payments = pd.DataFrame(
    {
        "amount": random.normal(50, 10, 2000),
        "hour": np.where(random.random(2000) < 0.05, np.nan, random.normal(14, 2, 2000)),
        "way": random.choice(["card", "cash"], 2000),
    }
)
payments.loc[[10, 20]] = [[400, 23.5, "card"], [120, 3.0, "cheque"]]

model = IsolationForest(contamination=0.002, random_state=0)
odd = payments[model.fit_predict(payments) == -1]
reasons = payments.columns[model.shap_values(odd).argmin(axis=1)]  # It shortens the row's path most.
print(odd.assign(score=model.score_samples(odd), reason=reasons).round(2))
