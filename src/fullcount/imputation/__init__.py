"""Mass imputation of a categorical variable from a weighted survey."""
