"""What `fit` tests beyond the solvers, since it cannot choose or repeat the rows of a log."""
