"""scikit-learn estimators on Relight's engines."""
