"""Query back ends: functions, estimators, model files and servers."""
