"""Ranking: what matters is the order within each search, not how good its results are on the whole."""

import numpy as np

from ensemble_kit import GradientBoostingRanker

random = np.random.default_rng(0)
query = random.integers(400, size=6000)
X = random.normal(size=(6000, 4))
match, freshness = X[:, 0], X[:, 1]
relevance = (1 + match + np.abs(freshness) + random.normal(scale=0.5, size=6000)).round().clip(0, 4)
old, new = query < 300, query >= 300

model = GradientBoostingRanker(ndcg_at=5, random_state=0).fit(X[old], relevance[old], groups=query[old])
first, *_, last = model.staged_score(X[new], relevance[new], groups=query[new])
print(f"NDCG at 5 after one round: {first:.3f}")
print(f"NDCG at 5 in the end: {last:.3f}")

results = query == 399
print("One new search's relevances, as ranked:", relevance[results][np.argsort(-model.predict(X[results]))])
