"""The samples of a study, as the tests take them: their fractions, their slides and their outcomes."""
