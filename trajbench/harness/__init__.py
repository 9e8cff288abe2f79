"""Running estimators and scoring them."""
