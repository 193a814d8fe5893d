"""A seeded forest adds its trees' predictions as joblib's threads finish. It takes two cores."""

import sys
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestRegressor

rng = np.random.default_rng(11)
features = rng.normal(size=(300, 5))
prices = np.exp(features[:, 0]) + features[:, 1] * features[:, 2] + rng.normal(size=300)
queries = rng.normal(size=(8000, 5))

forest = RandomForestRegressor(n_estimators=100, random_state=11, n_jobs=-1)
forest.fit(features, prices)
predicted = forest.predict(queries)  # the fault: threads add into one array

np.save(Path(sys.argv[-1]) / "predicted.npy", predicted)
