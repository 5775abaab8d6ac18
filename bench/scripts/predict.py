"""What `jlr predict` does, as a script: predict.py MODEL DATA OUT."""

import sys

import joblib
import pandas as pd

path, data, out = sys.argv[1:]
model = joblib.load(path)
probabilities = model.predict_proba(pd.read_csv(data)[model.feature_names_in_])
result = pd.DataFrame(probabilities, columns=model.classes_).add_prefix("p_")
result.insert(0, "prediction", model.classes_[probabilities.argmax(axis=1)])
result.to_csv(out, index=False)
