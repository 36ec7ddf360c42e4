"""Text classifiers: a weight for each candidate word, behind counts or TF-IDF."""
